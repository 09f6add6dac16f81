"""What the server sees of tapes: recording, replay, or replay that records its misses."""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reefline.pipeline.core import Pipeline
from reefline.settings.model import Settings
from reefline.store.base import Store
from reefline.tape import file
from reefline.tape.file import TapeError, TapeFile
from reefline.tape.reading import Recorded, Tape, load
from reefline.tape.recorded_settings import for_replay, recording_of
from reefline.tape.recording.recorder import Recorder
from reefline.tape.replay.player import Caller, Player
from reefline.tape.text import layout
from reefline.transport.types import Client, Request
from reefline.transport.upstream import Upstream
from reefline.wire.tokens import TokenizerLoader

log = logging.getLogger("reefline")


class TapeSession:
    """Raises `TapeError`. The server's pipeline must be made of its `settings`, `store` and `tokenizers`."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self.path = Path(settings.record or settings.replay or "").expanduser().absolute()
        self.offline = bool(settings.replay) and not settings.record_misses
        self.caller = Caller()
        self.failures: list[str] = []
        """Misses, failures of strict mode, and what could not be recorded."""
        self.asked: dict[tuple[int, int], None] = {}
        """The exchanges played or recorded, in order of arrival: each by its run's position and its own number."""
        self._today, self._real_store = settings, store
        self._tape: Tape | None = None
        self._replaced: Path | None = None
        self._notes: list[str] = []
        if self.offline or (settings.replay and self.path.exists()):
            self._tape = load(self.path)
            settings = for_replay(settings, self._tape.runs[-1].recording) if self._tape.runs else settings
        elif self.path.exists() and not self.path.is_file():
            raise TapeError(f"cannot record to {self.path}: it is not a regular file")
        self._runs = {run: position for position, run in enumerate(self._tape.runs if self._tape else ())}
        self.settings = settings.but(judge="off", tokenizer="bytes") if self.offline else settings
        self.player: Player | None = None
        self.recorder = None if self.offline else Recorder(settings, store, self._open, self._fail)
        self.store = replace(store, plans=self.recorder.store) if self.recorder else store
        self.tokenizers = self.recorder.tokenizers if self.recorder else TokenizerLoader()

    def start(self, pipeline: Pipeline, upstream: Upstream) -> None:
        """Call this once the port is bound, so that a proxy that cannot start replaces no tape."""
        self._pipeline, self._upstream = pipeline, upstream
        if tape := self._tape:
            places = self._real_store, upstream.session, pipeline.journal
            self.player = Player(tape, self._today, *places, self._fail, self.caller)
            if tape.cut:
                log.warning("%s was cut short; its %d whole exchanges can be replayed", self.path, len(tape.exchanges))
            elif not tape.exchanges:
                log.warning("%s is empty: it holds no exchanges", self.path)
        elif self.recorder:
            try:
                self._set_aside()
                self.recorder.write()
            except FileExistsError:
                raise TapeError(
                    f"{self.path} exists. Replace it with --overwrite, or add to it with --replay and --record-misses"
                ) from None
            except OSError as error:
                raise TapeError(f"cannot record to {self.path}: {error.strerror}") from error

    async def handle(self, request: Request, client: Client) -> None:
        if not (self.player and await self.player.handle(request, client, self._note_played)):
            assert self.recorder
            self.asked[len(self._runs), number := self.recorder.next_number()] = None
            await self.recorder.handle(self._pipeline, number, request, self._upstream.send, client)

    @property
    def banner(self) -> str:
        if not self._tape:
            return f"Recording to {self.path}"
        how = "strictly " * self.settings.strict
        misses = "nothing goes upstream" if self.offline else "misses go upstream, and are added"
        return f"Replaying {len(self._tape.exchanges)} exchanges {how}from {self.path}; {misses}"

    def unplayed(self) -> list[str]:
        return list(map(str, self.player.unplayed())) if self.player else []

    def summary(self) -> str:
        """A line of figures, and then a line for each thing that the user should know."""
        return "\n".join([f"Tape {self.path}: {', '.join(self._figures())}", *self.notes()])

    def notes(self) -> list[str]:
        return [*(self.player.notes() if self.player else ()), *self._notes]

    async def close(self) -> None:
        """Call this after the server's pipeline has closed."""
        if self.player:
            await self.player.close()
        if recorder := self.recorder:
            await recorder.close()
            for error in dict.fromkeys(recorder.unreached.values()):
                self._fail(f"A request was not recorded, since the provider gave no reply: {error}")
            try:
                self._settle(recorder)
            except OSError as error:
                self._fail(f"The recording could not be finished: {error}")

    def _figures(self) -> Iterator[str]:
        if self.player and self._tape:
            yield f"replayed {len(self.player.played)} of {len(self._tape.exchanges)} exchanges"
            yield from [f"{len(self.player.loose)} matched loosely"] if self.player.loose else ()
        if self.recorder:
            yield f"recorded {self.recorder.written} exchanges"
            yield from [f"masked {count} secret{'s' * (count > 1)}"] if (count := self.recorder.scrubber.count) else ()
        if self.failures:
            yield f"{len(self.failures)} failed"

    def _note_played(self, recorded: Recorded) -> None:
        self.asked[self._runs[recorded.run], recorded.exchange.number] = None

    def _set_aside(self) -> None:
        """The tape that is overwritten stays beside the new one until that is known to be good."""
        if self.settings.overwrite and self.path.exists():
            target = self.path.resolve()
            names = (target.with_name(f"{target.name}.old{number or ''}") for number in itertools.count())
            self._replaced = target.rename(next(name for name in names if not name.exists()))

    def _open(self) -> TapeFile:
        """A tape that is added to is left alone until its first miss."""
        earlier = self._tape.json_lines() if self._tape else file.HEADER
        replaces = bool(self._tape) or self.settings.overwrite
        return TapeFile(self.path, earlier + file.encode([recording_of(self.settings)]), replaces)

    def _settle(self, recorder: Recorder) -> None:
        """A text tape is recorded like any other, which a crash cannot damage, and is then written out."""
        if self._replaced and not recorder.written:
            self._replaced.replace(self.path.resolve())
            self._notes.append("Nothing was recorded, so the tape is left as it was")
            return
        was_text = self._tape and self._tape.is_text
        if recorder.writer.is_open and (self.settings.tape_format or ("text" if was_text else "zstd")) == "text":
            tape = load(self.path)
            file.put(self.path, layout.HEADER + tape.as_text(tape.exchanges, self.settings.pace == "recorded"))
        if self._replaced and self.failures:
            self._notes.append(f"The tape that this one replaced is kept as {self._replaced}")
        elif self._replaced:
            self._replaced.unlink()

    def _fail(self, message: str) -> None:
        self.failures.append(message)
        log.error("%s", message.partition(": the tape has")[0])  # what follows quotes the conversation
