"""Whether a cut turned out to be wrong, judged by what the model did afterwards."""

from collections import defaultdict

from reefline_rules.analysis.tools import CHANGES, READS, Act, file_name, read_call
from reefline_rules.analysis.transcript import Transcript
from reefline_rules.conversation import Kind, Message, Role
from reefline_rules.plan import Plan, Regret
from reefline_rules.render.markers import FACTS, MARKER_ID

_CHAPTER = "chapter"
_NOT_FOR_OUTPUT = (*CHANGES, Act.TODO)


class Hindsight:
    """Repeating a call counts only if nothing was changed in between, and only once."""

    def __init__(self, transcript: Transcript, plan: Plan) -> None:
        end = len(transcript.messages)
        for from_model in (False, True):
            while end > plan.reach and (transcript.messages[end - 1].role is Role.MODEL) is from_model:
                end -= 1
        self._reasons = {cut.id: cut.reason for cut in plan.cuts}
        self._hidden: dict[bytes, tuple[str, tuple[str, ...]]] = {}
        self._by_file = defaultdict[str, set[bytes]](set)
        cuts = {cut.at: cut.reason for cut in plan.cuts if cut.reason not in FACTS}
        folded = plan.folded()
        for step in transcript.steps:
            for entry in step.calls:
                if entry.at.message < end:
                    self._hidden.pop(entry.call.signature, None)
                    self._note_change(entry.call.act, entry.call.paths)
            for entry in step.outputs:
                call, number = entry.call, entry.at.message
                reason = _CHAPTER if number in folded else cuts.get(entry.at)
                if reason and entry.call_block and number < end and call.act not in _NOT_FOR_OUTPUT:
                    paths = call.paths if call.act in READS else ()
                    self._hidden[call.signature] = reason, paths
                    for name in map(file_name, paths or ("",)):
                        self._by_file[name].add(call.signature)

    def regrets(self, message: Message) -> list[Regret]:
        """Give it the later messages in order."""
        found = []
        for block in message.blocks:
            if block.kind is not Kind.CALL:
                continue
            call = read_call(block)
            if call.act is Act.RECALL:
                ids = dict.fromkeys(MARKER_ID.findall(block.text))
                found += [Regret("recalled", self._reasons.get(id, _CHAPTER)) for id in ids]
            elif hidden := self._hidden.pop(call.signature, None):
                found.append(Regret("repeated", hidden[0]))
            self._note_change(call.act, call.paths)
        return found

    def _note_change(self, act: Act, changed: tuple[str, ...]) -> None:
        """After an edit, any command may give new output, and so may a read of that file."""
        if act in CHANGES:
            for name in ("", *map(file_name, changed)):
                for signature in self._by_file.pop(name, ()):
                    paths = self._hidden.get(signature, ("", ()))[1]
                    if not paths or any(a.endswith(b) or b.endswith(a) for a in paths for b in changed):
                        self._hidden.pop(signature, None)
                    else:
                        self._by_file[name].add(signature)
