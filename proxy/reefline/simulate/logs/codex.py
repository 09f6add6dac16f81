"""Codex's logs: ~/.codex/sessions/YEAR/MONTH/DAY/rollout-*.jsonl. They list Responses items in order, among events."""

from reefline.simulate.logs.base import Log
from reefline.simulate.steps import Node, Step, moment
from reefline.wire.dialects import DIALECTS
from reefline.wire.dialects.base import count_at
from reefline.wire.json_spans import Json, dumps
from reefline_rules.conversation import Role

_DIALECT = DIALECTS["responses"]
_ROWS = ("session_meta", "response_item", "turn_context", "event_msg", "compacted")
_NEVER_SENT = ("ghost_snapshot", "other")


class CodexLog(Log):
    agent = "Codex"
    user_agent = "codex"

    def __init__(self) -> None:
        super().__init__()
        self._steps: list[Step] = []
        self._last: Node | None = None
        self._user_turns: list[Node] = []
        self._answering = False
        self._model = ""
        self._envelope: Json = {}

    @staticmethod
    def recognises(row: Json) -> bool:
        return ("payload" in row and row.get("type") in _ROWS) or "record_type" in row

    def take(self, row: Json) -> None:
        match row.get("type"), row.get("payload"):
            case "session_meta", {"base_instructions": {"text": str(text)}} | {"instructions": str(text)}:
                self._envelope = {"instructions": text}
            case "turn_context", {"model": str(model)}:
                self._model = model
            case "response_item", dict(item):
                self._add(item, row)
            case str(), None:  # early versions wrote items bare
                self._add(row, row)
            case "compacted", dict(payload):
                self.compactions += 1
                self._compact(payload)
            case "event_msg", {"type": "thread_rolled_back", "num_turns": int(turns)} if turns > 0:
                self._last = next((turn.parent for turn in self._user_turns[-turns:]), self._last)
                self._answering = False
                del self._user_turns[-turns:]
            case ("event_msg", {"info": {"last_token_usage": usage}}) | ("token_usage_record", {"usage": usage}):
                if self._steps and not self._steps[-1].input:  # the figures are repeated until the next reply
                    step = self._steps[-1]
                    step.input, step.output = count_at(usage, "input_tokens"), count_at(usage, "output_tokens")

    def steps(self) -> list[Step]:
        return self._steps

    def _add(self, item: Json, row: Json) -> None:
        if item.get("type") in _NEVER_SENT:
            return
        answering = _DIALECT.role(item) is Role.MODEL
        if answering and not self._answering and self._last:
            self._steps.append(Step(_DIALECT, self._model, self._envelope, self._last, moment(row.get("timestamp"))))
        node = self._append(item)
        if answering and self._steps:
            self._steps[-1].answer.append(node.raw)
        self._answering = answering

    def _append(self, item: Json) -> Node:
        self._last = Node(self._last, dumps(item))
        match item:
            case {"role": "user"}:
                self._user_turns.append(self._last)
            case {"role": "developer", "content": [{"text": text}]} if text == self._envelope.get("instructions"):
                self._envelope = {}  # newer versions send them as an item
        return self._last

    def _compact(self, payload: Json) -> None:
        """Before the new history was logged, it was the user's messages and the summary."""
        items, earlier = payload.get("replacement_history"), self._user_turns
        self._last, self._user_turns, self._answering = None, [], False
        if items is None:
            items = [_DIALECT.turn("user", payload["message"])]
            for turn in earlier:
                self._last = Node(self._last, turn.raw)
                self._user_turns.append(self._last)
        for item in items:
            self._append(item)
