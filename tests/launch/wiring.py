"""Shows where a client's requests would go, and what it would be started with."""

import json
import sys
from contextlib import contextmanager

from reefline.launch.client import Wiring
from reefline.launch.routing import routed, with_compaction
from reefline.settings.model import Settings

GATEWAY, OTHER, LOCAL = "https://gateway.example/llm", "https://other.example", "http://127.0.0.1:9000"
RECALL = ['/an odd "path"/python', "-m", "reefline", "mcp"]


def urls(client, **given):
    """Where each provider's requests would go, or None for the proxy's default."""
    bases = client.bases()
    settings, paths = routed(Settings(**given, explicit=frozenset(given)), bases)
    routes = {name: settings.routes.get(paths[name].split("/")[1]) if paths[name] else None for name in bases}
    return {name: route and route.upstream for name, route in routes.items() if not bases[name].incidental}


@contextmanager
def wired(client, scratch):
    with client.wired(Wiring({name: f"http://proxy/{name}" for name in client.bases()}, RECALL, scratch)) as command:
        yield command


def compacts_at(client, model="m", **given):
    return with_compaction(Settings(**given), client.compaction()).policy("", model).compacts_at


def program_that_prints(path, answers):
    """A client that answers by its first argument."""
    texts = {word: text if isinstance(text, str) else json.dumps(text) for word, text in answers.items()}
    path.write_text(f"#!{sys.executable} -S\nimport sys\nprint({texts!r}[sys.argv[1]])\n")
    path.chmod(0o700)
    return path
