"""Fuzz one of Reefline's readers for a bounded time. It needs `pip install atheris`.

python -m fuzz TARGET [--seconds N] [libFuzzer's options, or a saved crash to run again]
"""

import argparse
import sys

import atheris

with atheris.instrument_imports(include=["reefline", "reefline_rules"]):
    from fuzz.targets import TARGETS

    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__, allow_abbrev=False)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=60)
    arguments, further = parser.parse_known_args()
    limits = [f"-max_total_time={arguments.seconds}", "-max_len=256", "-len_control=0", "-timeout=30"]
    atheris.Setup([sys.argv[0], *limits, *further], TARGETS[arguments.target])
    atheris.Fuzz()  # inside the block, because commands import what they need as they run
