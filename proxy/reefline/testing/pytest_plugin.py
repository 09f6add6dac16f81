"""The `reefline_tape` fixture. pytest loads this in every project, so the rest is imported only when it is used."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from reefline.testing.taped_proxy import TapedProxy

MODES = {
    "none": "only replay (the default)",
    "once": "record the tapes that don't exist",
    "misses": "add what a tape lacks",
    "all": "record every tape anew",
}
_PROXY: pytest.StashKey[TapedProxy] = pytest.StashKey()
_PASSED: pytest.StashKey[bool] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("reefline")
    modes = "; ".join(f"{name}: {about}" for name, about in MODES.items())
    group.addoption("--reefline-record", choices=tuple(MODES), default="none", help=modes)
    group.addoption("--reefline-strict", action="store_true", help="fail if today's rules would forward other bytes")


def pytest_configure(config: pytest.Config) -> None:
    about = "reefline(tape=PATH, allow_unplayed=False, **settings): options for the reefline_tape fixture"
    config.addinivalue_line("markers", about)


@pytest.fixture
def reefline_settings() -> dict[str, Any]:
    """Override this to give `reefline_tape` settings that are known only at run time, such as an upstream."""
    return {}


@pytest.fixture
def reefline_tape(request: pytest.FixtureRequest, reefline_settings: dict[str, Any]) -> Iterator[TapedProxy]:
    """A proxy that replays or records this test's own tape. Give your client its `url` or `openai_url`."""
    from reefline.errors import ReeflineError
    from reefline.testing.taped_proxy import TapedProxy, tape_name

    item, options = request.node, dict(reefline_settings)
    for marker in reversed(list(item.iter_markers("reefline"))):
        options |= marker.kwargs
    if request.config.getoption("reefline_strict"):
        options["strict"] = True
    name = ".".join(node.name for node in item.listchain() if isinstance(node, pytest.Class) or node is item)
    path = item.path.parent / options.pop("tape", f"tapes/{item.path.stem}/{tape_name(name)}")
    allow_unplayed = options.pop("allow_unplayed", False)
    try:
        proxy = item.stash[_PROXY] = TapedProxy(path, request.config.getoption("reefline_record"), options)
    except ReeflineError as error:
        raise pytest.fail.Exception(f"reefline: {error}", pytrace=False) from None
    yield proxy
    proxy.stop()
    if problems := proxy.problems(unplayed=item.stash.get(_PASSED, False) and not allow_unplayed):
        pytest.fail(problems, pytrace=False)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    """A miss fails its test even if the code under test swallowed the error."""
    report = (yield).get_result()
    if call.when == "call" and (proxy := item.stash.get(_PROXY, None)):
        if (problems := proxy.problems(unplayed=False)) and report.passed:
            report.outcome, report.longrepr = "failed", problems
        elif problems:
            report.sections.append(("Reefline", problems))
        item.stash[_PASSED] = report.passed
