"""Ollama's own /api/chat. A message's content is always a string, and its images are a list beside it."""

from collections.abc import Iterable, Iterator
from functools import partial

from reefline.formats.record import Usage
from reefline.wire.dialects import slots
from reefline.wire.dialects.base import Dialect, count_at
from reefline.wire.dialects.slots import TEXT_BLOCK_BY_ROLE, Slot, as_text
from reefline.wire.edits import Body, RequestEdits, value_at
from reefline.wire.json_spans import Json
from reefline_rules.conversation import BY_ORDER, Block, Kind, Role

_IMAGE_TYPES = {"iVBO": "image/png", "/9j/": "image/jpeg", "R0lG": "image/gif", "UklG": "image/webp"}


class Ollama(Dialect):
    name = "ollama"
    output_fields = ("options.num_predict",)
    note_placement = "bridge"
    overflow_wording = "The prompt is too long: {tokens} tokens > {limit} maximum, which is the context length."

    def requested_window(self, body: Body) -> int | None:
        return count_at(value_at(body, "options.num_ctx")) or None

    def forbid_truncation(self, edits: RequestEdits) -> bool:
        """A client that sets `truncate` itself has chosen."""
        if "truncate" in edits.body.fields:
            return False
        edits.set("truncate", False)
        return True

    def role(self, message: Json) -> Role:
        if not isinstance(message.get("content") or "", str):
            raise TypeError("the content is not a string")
        return super().role({"role": message["role"].lower()})

    def split(self, message: Json) -> Iterator[Slot]:
        """Ids are optional. A result without one answers the calls before it in their order."""
        template = TEXT_BLOCK_BY_ROLE[self.role(message)]
        if message["role"].lower() == "tool":
            id = as_text(message.get("tool_call_id")) or BY_ORDER
            template = Block(Kind.RESULT, "", id, as_text(message.get("tool_name")) if id == BY_ORDER else "")
        if message.get("thinking"):
            yield slots.thinking(message["thinking"])
        if message.get("content") or template.kind is Kind.RESULT:
            yield from self.content_slots(message, "content", template)
        for image in message.get("images") or ():
            yield self._image(message, image, template)
        for number, entry in enumerate(message.get("tool_calls") or (), 1):
            name, arguments = entry["function"]["name"], entry["function"].get("arguments")
            yield slots.call(entry.get("id") or f"{name}#{number}", name, arguments)

    def _image(self, message: Json, image: str, template: Block) -> Slot:
        if template.kind not in (Kind.USER, Kind.RESULT):
            return slots.opaque(image)
        part = {"type": "image", "media_type": _IMAGE_TYPES.get(image[:4], "application/octet-stream"), "data": image}
        return slots.medium(part, template.call_id, partial(self._offload, message, part)).but(tool=template.tool)

    def _offload(self, message: Json, part: Json, text: str) -> None:
        """The marker goes after the message's text, so that must have been cut first."""
        message["images"].remove(part["data"])
        self.become_text(part, text)
        self.join(message, {"content": text})

    def keep_slots(self, message: Json, kept: Iterable[Slot]) -> None:
        kept = list(kept)
        parts = [slot.part for slot in kept if slot.part]
        if len(parts) == len(kept):  # the text goes, but not the markers of kept images
            message["content"] = "\n\n".join(part["text"] for part in parts if "text" in part)
        message["images"] = [part["data"] for part in parts if "data" in part]

    def join(self, first: Json, second: Json) -> None:
        first["content"] = "\n\n".join(filter(None, (first.get("content"), second.get("content"))))
        if second.get("images"):
            first["images"] = [*(first.get("images") or ()), *second["images"]]

    def usage(self, event: Json, usage: Usage) -> None:
        if count_at(event, "prompt_eval_count"):
            usage.input, usage.output = count_at(event, "prompt_eval_count"), count_at(event, "eval_count")

    def error(self, status: int, message: str, overflow: bool = False) -> Json:
        return {"error": message}
