"""mini-swe-agent's logs: *.traj.json, each one JSON document.

Its messages are those of Chat Completions, with the provider's reply under `extra`. With the Responses API they are
items, among whole responses. A reply that the agent could not parse is kept only in its complaint's `extra`.
"""

from reefline.simulate.logs.base import Log
from reefline.simulate.steps import Node, Step, moment
from reefline.wire.dialects import DIALECTS
from reefline.wire.dialects.base import count_at
from reefline.wire.json_spans import Json, dumps

_NEVER_SENT = ("extra", "provider_specific_fields", "timestamp")
_NO_FIELDS: Json = {}


class MiniSweLog(Log):
    agent = "mini-swe-agent"
    file_names = ("*.traj.json",)

    def __init__(self) -> None:
        super().__init__()
        self._steps: list[Step] = []

    @staticmethod
    def recognises(row: Json) -> bool:
        match row:
            case {"trajectory_format": str(name)}:
                return name.startswith("mini-swe-agent")
            case {"info": {"exit_status": _}, "messages": list()}:
                return True
        return False

    def take(self, row: Json) -> None:
        messages = [message for message in row["messages"] if message.get("role") != "exit"]
        responses = any(message.get("object") == "response" or message.get("type") == "message" for message in messages)
        dialect, last, model = DIALECTS["responses" if responses else "chat"], None, ""
        match row:
            case {"info": {"config": {"model": {"model_name": str(name)}}}}:
                model = name
        for message in messages:
            whole, extra = message.get("object") == "response", message.get("extra") or {}
            response = message if whole else extra.get("response")
            raws = [_as_sent(item) for item in (message["output"] if whole else [message])]
            answering = whole or message.get("role") == "assistant"
            if last and (answering or response):
                response = response if isinstance(response, dict) else {}
                usage, when = response.get("usage"), extra.get("timestamp") or message.get("timestamp")
                step = Step(dialect, str(response.get("model") or model), _NO_FIELDS, last, moment(when))
                step.answer = raws if answering else []
                step.input = count_at(usage, "prompt_tokens") or count_at(usage, "input_tokens")
                step.output = count_at(usage, "completion_tokens") or count_at(usage, "output_tokens")
                self._steps.append(step)
            for raw in raws:
                last = Node(last, raw)

    def steps(self) -> list[Step]:
        return self._steps


def _as_sent(message: Json) -> bytes:
    return dumps({name: value for name, value in message.items() if value is not None and name not in _NEVER_SENT})
