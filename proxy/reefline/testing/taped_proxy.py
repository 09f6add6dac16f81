"""A proxy for one test. It records into a scratch folder, so that the project's tape changes only when told to."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from difflib import get_close_matches
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from reefline.api import Proxy
from reefline.errors import SettingsError
from reefline.settings import sources
from reefline.settings.model import FIELDS, Settings
from reefline.tape.file import TapeError
from reefline.tape.matching.volatile import PYTEST_FOLDER
from reefline.tape.reading import Tape, load
from reefline.testing.kept_tape import KeptTape
from reefline.testing.sdk_variables import SdkVariables

_AFTER_MISS = (
    "If the change is meant, run pytest with --reefline-record=misses. "
    "If it may vary, mark the test with @pytest.mark.reefline(match_ignore=[PATTERN])."
)
_AFTER_STRICT = "If the change is meant, run pytest with --reefline-record=all."
_CHOSEN_BY_THE_MODE = ("record", "replay", "overwrite", "record_misses")


class TapedProxy(Proxy):
    """It has been started. Raises `ReeflineError`."""

    def __init__(self, kept: KeptTape, mode: str, options: Mapping[str, Any], base_temp: Path | None = None) -> None:
        options = dict(options)
        self._kept, self._allow_unplayed, self._told = kept, options.pop("allow_unplayed", False), 0
        self._earlier = _earlier(kept, mode)
        self._owners = {run.recording.test for run in self._earlier.runs} if self._earlier else set()
        self.path, self.recording = kept.path, mode in ("all", "misses") or not self._earlier
        """`recording` says whether requests may go upstream, and so whether the client needs a real key."""
        self._folders = [str(base_temp)] if base_temp and not re.fullmatch(PYTEST_FOLDER, str(base_temp)) else []
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="reefline-")))
            self._working = scratch / "tape" / kept.path.name
            self._chosen = _settings({"state_dir": str(scratch), **options}, self._tape_flags(mode))
            sdks = SdkVariables(self._chosen)
            super().__init__(sdks.settings.but(tape_format="zstd"))
            session = self.start().server.tape
            self._scratch = stack.pop_all()
        assert session
        self._session, caller = session, session.caller
        caller.after_miss, caller.after_strict, caller.temp_folders = _AFTER_MISS, _AFTER_STRICT, self._folders
        if session.recorder:
            session.recorder.salt = sha256(ascii((kept.path.name, kept.test)).encode()).hexdigest()[:32]
        taped = [each.exchange.target for each in self._earlier.exchanges] if self._earlier else []
        self.variables = sdks.for_proxy(self.url, taped)
        """The environment in which SDKs use this proxy, and in replay need no key."""
        self.notes: list[str] = []
        """What the user should know, once the test has finished."""

    def problems(self) -> list[str]:
        """What has gone wrong since the last call."""
        found = self._session.failures[self._told :]
        self._told += len(found)
        return found

    def check_that_it_was_used(self) -> None:
        """It is a problem if a test that used to make requests has made none."""
        had = [each for each in self._earlier.exchanges if each.exchange.reply] if self._earlier else []
        if had and not (self._session.asked or self._session.failures):
            self._session.failures.append(
                f"The test made no request through Reefline, but {self.path} holds {len(had)}, so its client may have "
                "gone to the provider itself. Make the client inside the test or a function-scoped fixture, with no "
                "base URL or with reefline_tape.url. If it needs no model any more, delete its recording."
            )

    def finish(self, passed: bool) -> list[str]:
        """Stop, and keep the recording if the test has passed. Returns what else has gone wrong."""
        with self._scratch:
            self.stop()
            problems, self.notes = self.problems(), self._session.notes()
            if self.recording and passed and not problems:
                self._save()
            elif self.recording and (problems or self._session.asked):
                self.notes.append(f"The test did not pass, so {self.path} is left as it was")
        if self._kept.test and self._owners - {"", self._kept.test}:
            self.notes.append("It replayed what other tests recorded. Record its own with --reefline-record=once")
        elif passed and not self.recording and not self._allow_unplayed:
            problems += _never_asked(self._session.unplayed(), self.path)
        return problems

    def _tape_flags(self, mode: str) -> dict[str, Any]:
        flags: dict[str, Any] = {"record": None, "replay": None, "overwrite": False, "record_misses": False}
        if mode == "all" or not self._earlier:
            return flags | {"record": str(self._working)}
        if not (self.recording or self._kept.test):
            return flags | {"replay": str(self.path)}
        self._working.parent.mkdir()
        self._working.write_bytes(self._earlier.json_lines())
        return flags | {"replay": str(self._working), "record_misses": self.recording}

    def _save(self) -> None:
        recorder, player, tape = self._session.recorder, self._session.player, load(self._working)
        assert recorder
        positions = {run: position for position, run in enumerate(tape.runs)}
        held = {(positions[each.run], each.exchange.number): each for each in tape.exchanges}
        keeps_all = self._allow_unplayed and self._owners == {self._kept.test}
        wanted = self._session.asked | (dict.fromkeys(held) if keeps_all else {})
        exchanges = [held[key] for key in wanted if key in held]
        if player and not recorder.written and (len(exchanges) == len(held) or self._allow_unplayed):
            return
        changed = self._kept.save(tape, exchanges, self._chosen, self._folders)
        done = [f"Recorded {_counted(recorder.written, 'exchange')}"]
        done += [f"pruned {pruned}"] if (pruned := len(held) - len(exchanges)) else []
        done += [f"masked {_counted(recorder.scrubber.count, 'secret')}"] if recorder.scrubber.count else []
        self.notes.append(f"{', '.join(done)}: {self.path} {'was written' if changed else 'is unchanged'}")
        if not exchanges:
            self.notes.append("If this test calls a model, its client goes past Reefline, and will do so in replay too")


def _earlier(kept: KeptTape, mode: str) -> Tape | None:
    """What the test's requests are looked up in. A test that has no recording on a shared tape may use others'."""
    try:
        if own := kept.own():
            return own
    except TapeError as error:
        if mode == "all" and not kept.test:
            return None
        raise TapeError(f"{error}. {'Restore or delete it' if kept.test else 'Use --reefline-record=all'}") from None
    if mode != "none":
        return None if mode == "all" else kept.unclaimed()
    if not (tape := kept.unclaimed() or kept.whole()):
        raise TapeError(f"there is no tape at {kept.path}. Record it with --reefline-record=once")
    return tape


def _settings(options: Mapping[str, Any], tape_flags: Mapping[str, Any]) -> Settings:
    """Errors name the marker's keywords, and not the flags of the `reefline` command."""
    for name in options.keys() & _CHOSEN_BY_THE_MODE:
        raise SettingsError(f"{name} cannot be set in pytest: use tape= and --reefline-record")
    for name in options.keys() - FIELDS.keys() - {"config"}:
        close = get_close_matches(name, [*FIELDS, "tape", "allow_unplayed"], 1)
        raise SettingsError(f"{name} is not a setting" + "".join(f". Did you mean {each}?" for each in close))
    given = {name: str(value) if isinstance(value, Path) else value for name, value in options.items()}
    if not given.get("upstream"):  # as when it is read from a variable that is not set
        given.pop("upstream", None)
    return sources.load({"host": "127.0.0.1", "port": 0, "store": None, **given, **tape_flags})


def in_pytests_words(message: str) -> str:
    """Settings are keywords of the marker here, and not flags."""

    def keyword(flag: re.Match[str]) -> str:
        return f"the setting {name}" if (name := flag[1].replace("-", "_")) in FIELDS else flag[0]

    return re.sub(r"(?<![\w-])--([a-z-]+)", keyword, message)


def _never_asked(left: Sequence[str], path: Path) -> list[str]:
    advice = "Prune it with --reefline-record=misses, or mark the test with @pytest.mark.reefline(allow_unplayed=True)"
    return [f"The test never asked for {', '.join(left)} on {path}. {advice}"] if left else []


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
