"""Qwen Code's logs: ~/.qwen/projects/PROJECT/chats/*.jsonl.

Rows form a tree by `parentUuid`, as Claude Code's do, but their messages are Gemini's. A compaction's row holds the
whole history that follows it.
"""

from reefline.simulate.logs.base import Log, Messages, Place
from reefline.simulate.steps import Step, moment
from reefline.wire.dialects.base import count_at
from reefline.wire.json_spans import Json

_NO_FIELDS: Json = {}


class QwenLog(Log):
    agent = "Qwen Code"
    user_agent = "QwenCode/"

    def __init__(self) -> None:
        super().__init__()
        self._messages = Messages("gemini", "model", "parts")
        self._steps: list[Step] = []
        self._places: dict[object, Place] = {None: Place()}
        self._newest = Place()

    @staticmethod
    def recognises(row: Json) -> bool:
        match row:
            case {"uuid": _, "message": {"parts": list()}} | {"uuid": _, "systemPayload": _}:
                return True
        return False

    def take(self, row: Json) -> None:
        uuid = row.get("uuid", "")
        place = self._places.get(row.get("parentUuid", ""), self._newest)
        place = self._places.get(uuid, place) if uuid else place  # rows that share an id are parts of one message
        match row:
            case {"systemPayload": {"compressedHistory": list(history)}}:
                self.compactions += 1
                place = Place()
                for message in history:
                    place = self._add(place, message)
            case {"type": "assistant", "message": dict(message)}:
                model, usage = str(row.get("model", "")), row.get("usageMetadata")
                self._steps += self._messages.step(
                    place,
                    message.get("parts") or [],
                    model,
                    _NO_FIELDS,
                    time=moment(row.get("timestamp")),
                    input=count_at(usage, "promptTokenCount"),
                    output=count_at(usage, "candidatesTokenCount"),
                )
                if window := count_at(row, "contextWindowSize"):
                    self.windows[model] = window
                place = self._add(place, message | {"role": "model"})
            case {"type": "user" | "tool_result", "message": dict(message)} | {"message": {"role": "user"} as message}:
                place = self._add(place, message)
        self._newest = place
        if uuid:
            self._places[uuid] = place

    def steps(self) -> list[Step]:
        return self._steps

    def _add(self, place: Place, message: Json) -> Place:
        parts = [dict(part) for part in message.get("parts") or ()]
        return self._messages.reply(place, parts) if message.get("role") == "model" else place.then(parts)
