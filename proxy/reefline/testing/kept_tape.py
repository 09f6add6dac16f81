"""One test's recording in the project's files. Several tests may share a file, and write to it at the same time."""

import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from filelock import FileLock

from reefline.settings.model import Settings
from reefline.tape import file
from reefline.tape.compare import compare
from reefline.tape.file import TapeError, TapeFile
from reefline.tape.lines import Recording
from reefline.tape.privacy import ANY_MASK
from reefline.tape.reading import Recorded, Tape, load, loads
from reefline.tape.text import layout
from reefline.tape.text.parse import sections

_LONGEST_NAME = 120


def tape_name(test: str) -> str:
    """A file name that is safe everywhere, and different for each test."""
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "-", test)[:_LONGEST_NAME].strip("-")
    return f"{safe}.tape" if safe == test else f"{safe}-{sha256(ascii(test).encode()).hexdigest()[:8]}.tape"


class KeptTape:
    """`test` names the test on a tape that may be shared, and is empty on a tape of its own."""

    def __init__(self, path: Path, test: str = "") -> None:
        self.path, self.test = path, test

    def own(self) -> Tape | None:
        """What this very test recorded."""
        return self._load(lambda recording: not self.test or recording.test == self.test)

    def unclaimed(self) -> Tape | None:
        """What belongs to no test, as when a command recorded it."""
        return self._load(lambda recording: not recording.test)

    def whole(self) -> Tape | None:
        return self._load(lambda _: True)

    def save(self, tape: Tape, exchanges: Sequence[Recorded], settings: Settings, temp_folders: Sequence[str]) -> bool:
        """Make these exchanges the test's recording, unless it says the same already. Return whether it changed."""
        timed, as_text = settings.pace == "recorded", settings.tape_format != "zstd"
        folders = {*temp_folders, *(folder for each in exchanges for folder in each.run.recording.temp_folders)}
        new = tape.as_text(exchanges, timed, test=self.test, temp_folders=tuple(sorted(folders)))
        name = sha256(bytes(self.path.resolve())).hexdigest()[:16]
        try:
            with FileLock(Path(tempfile.gettempdir(), f"reefline-{name}.lock")):
                old = self._own_unless_damaged()
                if old and _says_the_same(old, loads(self.path, layout.HEADER + new), settings, as_text):
                    return False
                parts = sorted([*self._others(), (self.test, new)], key=lambda part: part[0])
                text = layout.HEADER + b"".join(section for _, section in parts)
                if as_text:
                    file.put(self.path, text)
                else:
                    TapeFile(self.path, loads(self.path, text).json_lines(), replace=True).close()
        except OSError as error:
            raise TapeError(f"cannot write {self.path}: {error.strerror}") from error
        return True

    def _load(self, wanted: Callable[[Recording], bool]) -> Tape | None:
        return tape if self.path.exists() and (tape := load(self.path, wanted)).runs else None

    def _own_unless_damaged(self) -> Tape | None:
        """A test's own tape can be recorded anew whatever has become of it. A shared one holds others' work."""
        try:
            return self.own()
        except TapeError:
            if self.test:
                raise
            return None

    def _others(self) -> list[tuple[str, bytes]]:
        if not (self.test and self.path.exists()):
            return []
        text, _ = file.read(self.path)
        if not file.is_text(text):
            tape = load(self.path)
            runs = (
                replace(tape, runs=[run], exchanges=[e for e in tape.exchanges if e.run is run]) for run in tape.runs
            )
            text = layout.HEADER + b"".join(each.as_text(each.exchanges, timed=True) for each in runs)
        return [(recording.test, section) for recording, section in sections(text) if recording.test != self.test]


def _says_the_same(old: Tape, new: Tape, settings: Settings, as_text: bool) -> bool:
    """A provider's ids and timings differ in every recording, and are no reason to change a file."""

    def outline(tape: Tape) -> object:
        made = {(r.reefline, r.match_ignore, r.match_ignore_fields) for r in (run.recording for run in tape.runs)}
        replies = [each.exchange.reply for each in tape.exchanges if each.exchange.reply]
        header_names = {name.lower() for reply in replies for name, _ in reply.headers}
        masks = len(ANY_MASK.findall(tape.json_lines().decode()))
        return made, header_names, masks, any(each.exchange.ms for each in tape.exchanges), tape.cut

    alike = old.is_text == as_text and outline(old) == outline(new)
    return alike and not any(compare(old, new, settings, closely=True))
