"""Runs the benchmarks that need nothing but the project, or those that are named: python -m bench [NAME...]"""

import subprocess
import sys

EVERYDAY = ("latency", "streams", "throughput", "journal", "tape", "python_api", "commands")

for name in sys.argv[1:] or EVERYDAY:
    print(f"\n== python -m bench.{name}", flush=True)
    subprocess.run([sys.executable, "-m", f"bench.{name}"], check=True)
