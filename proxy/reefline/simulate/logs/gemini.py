"""Gemini CLI's logs: ~/.gemini/tmp/PROJECT/chats/session-*.jsonl, or .json in older versions.

The file is a list of messages, or a journal of changes to one. A message that is written again replaces its earlier
form, and rows whose keys start with `$` rewind, patch or replace the list. A reply holds its calls with their results;
newer versions log the results as the user's next message too.
"""

from itertools import takewhile
from typing import Any

from reefline.simulate.logs.base import Log, Messages, Place
from reefline.simulate.steps import Step, moment
from reefline.wire.dialects.base import count_at
from reefline.wire.json_spans import Json

_NO_FIELDS: Json = {}


class GeminiLog(Log):
    agent = "Gemini CLI"
    user_agent = "GeminiCLI"
    file_names = ("*.jsonl", "session-*.json")

    def __init__(self) -> None:
        super().__init__()
        self._messages = Messages("gemini", "model", "parts")
        self._list: dict[object, Json] = {}
        self._steps: dict[object, list[Step]] = {}
        self._unread = False

    @staticmethod
    def recognises(row: Json) -> bool:
        match row:
            case {"sessionId": _, "projectHash": _} | {"type": "gemini"} | {"messages": [{"type": "user"}, *_]}:
                return True
        return False

    def take(self, row: Json) -> None:
        match row:
            case {"messages": list(messages)} | {"$set": {"messages": list(messages)}}:
                self._note_requests()
                old, self._list = self._list, {}
                for message in messages:
                    self._put(message)
                self.compactions += len(self._list) < len(old)
            case {"$rewindTo": id}:
                self._note_requests()
                kept = takewhile(lambda each: each != id, self._list) if id in self._list else ()
                self._list = {each: self._list[each] for each in kept}
            case {"$patch": dict(patch)}:
                self._note_requests()
                self._patch(patch)
            case {"type": str()}:
                self._put(row)

    def steps(self) -> list[Step]:
        self._note_requests()
        return [step for steps in self._steps.values() for step in steps]

    def _put(self, message: Json) -> None:
        self._list[message.get("id") or object()] = message
        self._unread = self._unread or message.get("type") == "gemini"

    def _patch(self, patch: Json) -> None:
        for update in (patch, *patch.get("updates", ())):
            if message := self._list.get(update.get("id")):
                message["content"] = update.get("content", message.get("content"))
                results = {call["id"]: call.get("result") for call in update.get("toolCalls", ())}
                for call in message.get("toolCalls") or ():
                    call["result"] = results.get(call.get("id"), call.get("result"))
        for id in patch.get("removeIds", ()):
            self._list.pop(id, None)
        self._list |= {id: self._list.pop(id) for id in patch.get("orderIds", ()) if id in self._list}
        self.compactions += bool(patch.get("removeIds") and patch.get("orderIds"))

    def _note_requests(self) -> None:
        """Called before the list changes, so that each request keeps the history that it was made with."""
        place, results = Place(), dict[object, Json]()
        for id, message in self._list.items() if self._unread else ():
            parts = _parts(message.get("content"))
            if message.get("type") == "user":
                logged = {_answered_call(part) for part in parts}
                place = place.then([*(part for call, part in results.items() if call not in logged), *parts])
                results = {}
            elif message.get("type") == "gemini":
                place, calls = place.then(results.values()), message.get("toolCalls") or ()
                if not any("functionCall" in part for part in parts):
                    parts += [
                        {"functionCall": {key: call.get(key) for key in ("id", "name", "args")}} for call in calls
                    ]
                if id not in self._steps and not _is_made_up(message):
                    self._steps[id] = self._step(place, parts, message)
                place = self._messages.reply(place, parts)
                results = {key: part for call in calls for key, part in _results(call)}
        self._unread = False

    def _step(self, place: Place, parts: list[Json], message: Json) -> list[Step]:
        tokens = message.get("tokens")
        return self._messages.step(
            place,
            parts,
            str(message.get("model", "")),
            _NO_FIELDS,
            time=moment(message.get("timestamp")),
            input=count_at(tokens, "input"),
            output=count_at(tokens, "output") + count_at(tokens, "thoughts"),
        )


def _is_made_up(reply: Json) -> bool:
    """Whether the client wrote this reply itself, as it does after a compaction."""
    return isinstance(reply.get("content"), list) and not (reply.get("model") or reply.get("tokens"))


def _results(call: Json) -> list[tuple[object, Json]]:
    """The parts that answer a call, each under a key that is the same wherever the log repeats it."""
    result = call.get("result")
    if result and isinstance(result, str):
        result = {"functionResponse": {"id": call.get("id"), "name": call.get("name"), "response": {"output": result}}}
    return [(_answered_call(part), part) for part in _parts(result)]


def _answered_call(part: Json) -> object:
    return (part.get("functionResponse") or {}).get("id") or repr(part)


def _parts(content: Any) -> list[Json]:
    items = content if isinstance(content, list) else [content]
    return [{"text": item} if isinstance(item, str) else dict(item) for item in items if item]
