import asyncio
from collections import defaultdict

import aiohttp
import pytest

from reefline.cli import main
from reefline.formats.plan import StoredPlan
from reefline.formats.record import Diagnosis, Edit
from reefline.server import dashboard
from reefline.server.access import Gate
from reefline.settings.model import Settings
from reefline.store import Archived
from reefline_rules.conversation import Address
from reefline_rules.plan import Cut, Fold, Item, Plan, Rung
from tests.store.fixtures import opened, record, store  # noqa: F401

TOKENS = {"ann": "ann-" * 5, "bob": "bob-" * 5}
HOSTILE = '<img src=x onerror="document.title=1"></pre><script>document.title=1</script>\x1b[2J\u202e'


@pytest.fixture
def settings(tmp_path):
    return Settings(state_dir=str(tmp_path / "state"), callers=TOKENS)


@pytest.fixture
def cli(settings, capsysbinary):
    """Runs a command, and gives its exit code, output and errors."""

    async def run(*words):
        code = await asyncio.to_thread(main, [*words, "--state-dir", settings.state_dir])
        return code, *capsysbinary.readouterr()

    return run


@pytest.fixture
async def site(settings, store, aiohttp_raw_server):  # noqa: F811
    """The dashboard behind the access gate. `tokens` has one for each caller, and the operator's.

    Clearing one of `gates`, such as "pulse", makes that view hang.
    """
    gate = Gate(settings)

    async def handle(request):
        await server.gates[request.path.rpartition("/")[2]].wait()
        token, target = gate.take_token(request.path, request.headers)
        path = target.removeprefix("/_reefline/")
        return await dashboard.handle(request, path, store, gate.viewer(token, path))

    server = await aiohttp_raw_server(handle)
    server.gates = defaultdict(_open_gate)
    server.tokens = TOKENS | {"operator": gate.operator_token}
    yield server
    for each in server.gates.values():
        each.set()


def _open_gate():
    gate = asyncio.Event()
    gate.set()
    return gate


@pytest.fixture
def get(site):
    async def fetch(who, path):
        headers = {"X-Reefline-Token": site.tokens.get(who, who)}
        async with aiohttp.request("GET", site.make_url(f"/_reefline/{path}"), headers=headers) as reply:
            return reply.status, await reply.json()

    return fetch


@pytest.fixture
async def filled(store):  # noqa: F811
    """One request of bob's, and a conversation of ann's with a relief and a refusal."""
    cut = Cut(Address(6, 0), "[shortened]\n🙂 kept line\n[… 2 lines omitted]", "reef:aa", "excerpt", "Read", 500, 20)
    plan = Plan((cut,), (Fold(3, 5, "the index", ids=("reef:bb",), tokens_before=90),))
    originals = [
        Archived("reef:aa", "result", "Read …/app/a.py", f"🙂 kept line\n{HOSTILE}\ud800\n🙂 kept line\n", "ann"),
        Archived("reef:bb", "chapter", "early-work", "# Steps 2-3: early-work\n\n## Step 2\n", "ann"),
    ]
    await store.plans.put_plan(
        "p", StoredPlan(plan=plan, salt="", stale_thinking_before=0, request="relief").encode(), [], originals
    )
    edits = [Edit("reef:aa", "excerpt", "Read", 6, 500, 20), Edit("reef:bb", "chapter", "", 3, 90, 10)]
    diagnosis = Diagnosis(900, 100, 200, 0, 0, [Item(HOSTILE, 900)], "Shorten the system prompt.")
    refusal = {"diagnosis": diagnosis, "steps": [Rung("facts", 0, "none")], "tokens_out": 1200, "status": 400}
    turns = [
        {"id": "first", "tokens_in": 500, "tokens_out": 500},
        {"id": "relief", "outcome": "relieved", "plan": "p", "edits": edits, "tokens_in": 900, "tokens_out": 340},
        {"id": "later", "outcome": "planned", "plan": "p", "tokens_in": 1000, "tokens_out": 440},
        {"id": "refusal", "outcome": "refused", "tokens_in": 1700, **refusal},
    ]
    shared = {"window": 1000, "usable": 1000, "trigger": 800, "caller": "ann", "model": "<b>model</b>"}
    shared |= {"agent": "claude-code", "project": "shop", "session": "5f0c2a7e-91d3"}
    bobs = record(id="bobs-first", conversation="bobs", caller="bob")
    await store.journal.append([bobs, *(record(**shared | turn) for turn in turns)])
