"""What the server sees of tapes: recording, replay, or replay that records its misses."""

import logging
from dataclasses import replace
from pathlib import Path

from reefline.pipeline.core import Pipeline
from reefline.settings.model import Settings
from reefline.store.base import Store
from reefline.tape import file
from reefline.tape.file import TapeError, TapeFile
from reefline.tape.reading import Tape, load
from reefline.tape.recorded_settings import for_replay, recording_of
from reefline.tape.recording.recorder import Recorder
from reefline.tape.replay.player import Player
from reefline.transport.types import Client, Request
from reefline.transport.upstream import Upstream
from reefline.wire.tokens import TokenizerLoader

log = logging.getLogger("reefline")


class TapeSession:
    """Raises `TapeError`. The server's pipeline must be made of its `settings`, `store` and `vocabulary`."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self.path = Path(settings.record or settings.replay or "").expanduser().absolute()
        self.offline = bool(settings.replay) and not settings.record_misses
        self.failures: list[str] = []
        """Misses, failures of strict mode, and a recording that had to stop."""
        self._today, self._real_store = settings, store
        self._tape: Tape | None = None
        if self.offline or (settings.replay and self.path.exists()):
            self._tape = load(self.path)
            settings = for_replay(settings, self._tape.runs[-1].recording) if self._tape.runs else settings
        elif self.path.exists() and not self.path.is_file():
            raise TapeError(f"cannot record to {self.path}: it is not a regular file")
        self.settings = settings.but(judge="off", tokenizer="bytes") if self.offline else settings
        self._player: Player | None = None
        self._recorder = None if self.offline else Recorder(settings, store, self._open, self._fail)
        self.store = replace(store, plans=self._recorder.store) if self._recorder else store
        self.tokenizers = self._recorder.tokenizers if self._recorder else TokenizerLoader()

    def start(self, pipeline: Pipeline, upstream: Upstream) -> None:
        """Call this once the port is bound, so that a proxy that cannot start replaces no tape."""
        self._pipeline, self._upstream = pipeline, upstream
        if tape := self._tape:
            self._player = Player(tape, self._today, self._real_store, upstream.session, pipeline.journal, self._fail)
            if tape.cut:
                log.warning("%s was cut short; its %d whole exchanges can be replayed", self.path, len(tape.exchanges))
            elif not tape.exchanges:
                log.warning("%s is empty: it holds no exchanges", self.path)
        elif self._recorder:
            try:
                self._recorder.write()
            except FileExistsError:
                raise TapeError(
                    f"{self.path} exists. Replace it with --overwrite, or add to it with --replay and --record-misses"
                ) from None
            except OSError as error:
                raise TapeError(f"cannot record to {self.path}: {error.strerror}") from error

    async def handle(self, request: Request, client: Client) -> None:
        if not (self._player and await self._player.handle(request, client)):
            assert self._recorder
            await self._recorder.handle(self._pipeline, request, self._upstream.send, client)

    @property
    def banner(self) -> str:
        if not self._tape:
            return f"Recording to {self.path}"
        how = "strictly " * self.settings.strict
        misses = "nothing goes upstream" if self.offline else "misses go upstream, and are added"
        return f"Replaying {len(self._tape.exchanges)} exchanges {how}from {self.path}; {misses}"

    def unplayed(self) -> list[str]:
        return list(map(str, self._player.unplayed())) if self._player else []

    def summary(self) -> str:
        said = []
        if self._player and self._tape:
            said.append(f"replayed {len(self._player.played)} of {len(self._tape.exchanges)} exchanges")
        if self._recorder:
            said.append(f"recorded {self._recorder.written} exchanges")
        if self.failures:
            said.append(f"{len(self.failures)} failed")
        return f"Tape {self.path}: {', '.join(said)}"

    async def close(self) -> None:
        """Call this after the server's pipeline has closed."""
        for part in (self._player, self._recorder):
            if part:
                await part.close()

    def _open(self) -> TapeFile:
        """A tape that is added to is left alone until its first miss."""
        earlier = file.read(self.path)[0] if self._tape else file.HEADER
        replaces = bool(self._tape) or self.settings.overwrite
        return TapeFile(self.path, earlier + file.encode([recording_of(self.settings)]), replaces)

    def _fail(self, message: str) -> None:
        self.failures.append(message)
        log.error("%s", message.partition(": the tape has")[0])  # what follows quotes the conversation
