"""Whether a cut turned out to be wrong, judged by what the model did afterwards."""

from collections import defaultdict
from itertools import takewhile

from reefline_rules.analysis.tools import Act, file_name, read_call
from reefline_rules.analysis.transcript import Transcript
from reefline_rules.conversation import Kind, Message, Role
from reefline_rules.plan import Plan, Regret
from reefline_rules.render.markers import FACTS, MARKER_ID

_CHAPTER = "chapter"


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
        folded = {number for fold in plan.folds for number in range(fold.start, fold.end)}
        for entry in takewhile(lambda entry: entry.at.message < end, transcript.entries):
            call = entry.call
            if entry.block.kind is Kind.CALL:
                self._hidden.pop(call.signature, None)
                self._note_change(call.act, call.paths)
            elif entry.is_output and entry.call_block:
                reason = _CHAPTER if entry.at.message in folded else cuts.get(entry.at)
                if reason and call.act not in (Act.WRITE, Act.EDIT, Act.TODO):
                    paths = call.paths if call.act in (Act.READ, Act.VIEW) else ()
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
        if act in (Act.WRITE, Act.EDIT):
            for name in ("", *map(file_name, changed)):
                for signature in self._by_file.pop(name, ()):
                    paths = self._hidden.get(signature, ("", ()))[1]
                    if not paths or any(a.endswith(b) or b.endswith(a) for a in paths for b in changed):
                        self._hidden.pop(signature, None)
                    else:
                        self._by_file[name].add(signature)
