"""The `reefline_tape` fixture. pytest loads this in every project, so the rest is imported only when it is used."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from reefline.testing.taped_proxy import TapedProxy

MODES = {
    "none": "only replay (the default)",
    "once": "record the tapes that don't exist",
    "misses": "add what a tape lacks, and prune what is no longer asked for",
    "all": "record every tape anew",
}
_PROXY: pytest.StashKey[TapedProxy] = pytest.StashKey()
_PASSED: pytest.StashKey[bool] = pytest.StashKey()
_NOTES = "reefline_notes"  # an attribute of a report, which xdist carries over from its workers


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("reefline")
    modes = "; ".join(f"{name}: {about}" for name, about in MODES.items())
    group.addoption("--reefline-record", choices=tuple(MODES), default="none", help=modes)
    strictly = "match requests exactly, and fail if today's rules would forward other bytes"
    group.addoption("--reefline-strict", action="store_true", help=strictly)


def pytest_configure(config: pytest.Config) -> None:
    about = "reefline(tape=PATH, allow_unplayed=False, **settings): replay this test's requests from a tape"
    config.addinivalue_line("markers", about)


@pytest.fixture
def reefline_settings() -> dict[str, Any]:
    """Override this to give `reefline_tape` settings that are known only at run time, such as an upstream."""
    return {}


@pytest.fixture(autouse=True)
def _reefline_comes_first(request: pytest.FixtureRequest) -> None:
    """The marker alone is enough, and the proxy is there before any fixture that makes a client."""
    if "reefline_tape" in request.fixturenames or request.node.get_closest_marker("reefline"):
        request.getfixturevalue("reefline_tape")


@pytest.fixture
def reefline_tape(request: pytest.FixtureRequest, reefline_settings: dict[str, Any]) -> Iterator[TapedProxy]:
    """A proxy that replays or records this test's tape. SDKs find it by their variables, or use its `url`."""
    from reefline.errors import ReeflineError
    from reefline.testing.kept_tape import KeptTape, tape_name
    from reefline.testing.taped_proxy import TapedProxy, in_pytests_words

    item, config, options = request.node, request.config, dict(reefline_settings)
    for marker in reversed(list(item.iter_markers("reefline"))):
        options |= marker.kwargs
    if config.getoption("reefline_strict"):
        options["strict"] = True
    name = ".".join(node.name for node in item.listchain() if isinstance(node, pytest.Class) or node is item)
    if shared := options.pop("tape", None):
        path = item.path.parent / shared
        kept = KeptTape(path, f"{Path(os.path.relpath(item.path, path.parent)).as_posix()}::{name}")
    else:
        kept = KeptTape(item.path.parent / "tapes" / item.path.stem / tape_name(name))
    base_temp = Path(given).resolve() if (given := config.getoption("basetemp", None)) else None
    try:
        proxy = item.stash[_PROXY] = TapedProxy(kept, config.getoption("reefline_record"), options, base_temp)
        with pytest.MonkeyPatch.context() as patch:
            for variable, value in proxy.variables.items():
                patch.setenv(variable, value)
            yield proxy
        problems = proxy.finish(item.stash.get(_PASSED, False))
    except ReeflineError as error:
        problems = [f"reefline: {in_pytests_words(str(error))}"]
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    proxy = item.stash.get(_PROXY, None)
    with pytest.MonkeyPatch.context() as patch:
        if proxy and not proxy.recording:  # another fixture may have loaded a .env file since
            for variable, value in proxy.variables.items():
                if value.startswith(proxy.url) and not os.environ.get(variable, "").startswith(proxy.url):
                    patch.setenv(variable, value)
        outcome = yield
    if proxy and not outcome.excinfo:
        proxy.check_that_it_was_used()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    """A miss fails its test even if the code under test swallowed the error."""
    report = (yield).get_result()
    if not (proxy := item.stash.get(_PROXY, None)):
        return
    if call.when == "call":
        problems = "\n".join(proxy.problems())
        if problems and report.passed:
            report.outcome, report.longrepr = "failed", problems
        elif problems:
            report.sections.append(("Reefline", problems))
        item.stash[_PASSED] = report.passed and item.stash.get(_PASSED, True)
    elif call.when == "teardown":
        setattr(report, _NOTES, proxy.notes)
        del item.stash[_PROXY]
        if _PASSED in item.stash:  # a plugin may run the test again
            del item.stash[_PASSED]


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reports = [report for alike in terminalreporter.stats.values() for report in alike if getattr(report, _NOTES, None)]
    if reports:
        from reefline._util.terminal import printable

        terminalreporter.section("Reefline")
        for report in sorted(reports, key=lambda report: report.nodeid):
            terminalreporter.line(printable("\n  ".join([report.nodeid, *getattr(report, _NOTES)])))
