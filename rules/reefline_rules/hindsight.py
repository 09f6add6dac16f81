"""Whether a cut turned out to be wrong, judged by what the model did afterwards."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple
from weakref import WeakKeyDictionary

from reefline_rules.analysis.names import words_in
from reefline_rules.analysis.passages import SHORTEST_LINE
from reefline_rules.analysis.sizes import slices
from reefline_rules.analysis.tools import Act, call_texts, read_call
from reefline_rules.analysis.transcript import Transcript
from reefline_rules.conversation import Block, Kind, Message, Role
from reefline_rules.plan import Plan, Regret
from reefline_rules.render.markers import FACTS, MARKER_ID

_CHAPTER = "chapter"
_READABLE: WeakKeyDictionary[Message, str] = WeakKeyDictionary()


class Hindsight:
    """Repeating a call counts only if nothing was changed in between, and only once."""

    def __init__(self, transcript: Transcript, plan: Plan) -> None:
        end = len(transcript.messages)
        for from_model in (False, True):
            while end > plan.reach and (transcript.messages[end - 1].role is Role.MODEL) is from_model:
                end -= 1
        self._reasons = {cut.id: cut.reason for cut in plan.cuts}
        self._hidden: dict[bytes, tuple[str, tuple[str, ...]]] = {}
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
                    self._hidden[call.signature] = reason, call.paths if call.act in (Act.READ, Act.VIEW) else ()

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
            self._hidden = {
                signature: (reason, paths)
                for signature, (reason, paths) in self._hidden.items()
                if paths and not any(a.endswith(b) or b.endswith(a) for a in paths for b in changed)
            }


class Losses(NamedTuple):
    names: int
    lines: int


def count_losses(transcript: Sequence[Message], sent: Sequence[Message], answer: Sequence[Message]) -> Losses:
    """The names and whole lines in the model's answer that the history held and the request, as sent, did not."""
    present = set(sent)
    missing = [message for message in transcript if message not in present]
    if not missing:
        return Losses(0, 0)
    used, shown = _text(answer), _text(sent)
    names = {word for part in slices(used) for word in words_in(part)}
    lines = {_unsigned(line) for line in used.split("\n") if len(line.strip()) >= SHORTEST_LINE} - names
    unseen = [[item for item in items if item not in shown] for items in (names, lines)]
    hidden = _text(missing) if any(unseen) else ""
    return Losses(*(sum(item in hidden for item in items) for items in unseen))


def _unsigned(line: str) -> str:
    """A patch puts a sign or a space before each line that it quotes."""
    return (line[1:] if line[0] in "- " else line).rstrip()


def _text(messages: Iterable[Message]) -> str:
    return "\n".join(_READABLE.get(message) or _remember(message) for message in messages)


def _remember(message: Message) -> str:
    text = _READABLE[message] = "\n".join(map(_readable, message.blocks))
    return text


def _readable(block: Block) -> str:
    if block.kind is Kind.CALL:
        return "\n".join(call_texts(block))
    return "" if block.kind in (Kind.MEDIA, Kind.THINKING) else block.text
