"""The scripted model that real clients talk to."""

import json
import re

from reefline.testing.standin import Provider, Turn

WINDOW = 60_000
MARKER = re.compile(r"reef:[0-9a-f]{16,}")
DONE = "The report is finished."


def is_side_call(got):
    """For a title, say. These have no tools, or only Qwen Code's for a structured answer."""
    return not any(part.kind == "other" and '"respond_in_schema"' not in part.text for part in got.parts)


def provider_for(model, window=WINDOW, **options):
    async def spare_side_calls(got, _):  # some hold two user turns in a row, which real providers take
        provider.strict = not is_side_call(got)

    provider = Provider(window=window, script=model, hook=spare_side_calls, **options)
    return provider


class Model:
    """Reads the files in turn, then, if it is asked to, recalls a line through the first marker that it sees."""

    def __init__(self, recipe, rig, reads, recalls):
        self._calls = [recipe.read(str(rig.work / f"part{n}.txt")) for n in range(reads)]
        self._recipe, self._recalls = recipe, recalls
        self.last = None

    def __call__(self, got):
        if got.json.get("generationConfig", {}).get("responseMimeType") == "application/json":
            return Turn(json.dumps({"complexity_reasoning": "-", "complexity_score": 90, "next_speaker": "user"}))
        if is_side_call(got):
            return Turn("A title")
        self.last = got
        if self._calls:
            return Turn("Reading on.", (self._calls.pop(0),))
        if self._recalls and (marker := MARKER.search(got.text)):
            self._recalls = False
            return Turn("I need that again.", (self._recipe.recall({"id": marker[0], "search": "sample_0_77"}),))
        return Turn(DONE)
