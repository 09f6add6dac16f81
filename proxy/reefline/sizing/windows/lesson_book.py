"""Keeps the lessons in the store, as one small value that every instance reads."""

import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from reefline.errors import StoreError
from reefline.sizing.windows.lessons import Lesson
from reefline.store.base import Values

_NAME = "lessons:2"  # the number is the format's version
_MOST = 1000
_LOOK_AGAIN_S = 2.0

Change = Callable[[list[Lesson]], list[Lesson]]


class LessonBook:
    def __init__(self, values: Values, clock: Callable[[], float] = time.time) -> None:
        self._values, self._clock = values, clock
        self._stored: bytes | None = None
        self._lessons: list[Lesson] = []
        self._read_at = -_LOOK_AGAIN_S

    def known(self) -> list[Lesson]:
        """As last read, oldest first."""
        now = self._clock()
        return [lesson for lesson in self._lessons if now < lesson.until]

    async def read(self) -> list[Lesson]:
        """Raises `StoreError`."""
        self._read_at = self._clock()
        if (stored := await self._values.get(_NAME)) != self._stored:
            self._stored, self._lessons = stored, []
            with suppress(msgspec.DecodeError):
                self._lessons = msgspec.json.decode(stored or b"[]", type=list[Lesson])
        return self.known()

    async def matching(self, wanted: Callable[[Lesson], bool]) -> list[Lesson]:
        """Any that is found is checked with the store first, so that one which was forgotten never binds again."""
        if any(map(wanted, self.known())) or self._clock() - self._read_at >= _LOOK_AGAIN_S:
            with suppress(StoreError):  # the journal's writer reports a store that fails
                await self.read()
        return list(filter(wanted, self.known()))

    async def add(self, lesson: Lesson) -> None:
        await self.change(lambda lessons: [*(old for old in lessons if old.subject != lesson.subject), lesson])

    async def change(self, change: Change) -> None:
        """If the store fails, the change still holds here, and another instance pays one refusal for it."""
        try:
            await self.write(change)
        except StoreError:
            self._lessons = change(self.known())[-_MOST:]

    async def write(self, change: Change) -> None:
        """Raises `StoreError`."""
        while True:
            lessons = change(await self.read())[-_MOST:]
            if await self._values.swap(_NAME, self._stored, data := msgspec.json.encode(lessons)):
                self._stored, self._lessons = data, lessons
                return
