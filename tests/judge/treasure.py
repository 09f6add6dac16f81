"""An agent whose needs a judge can foresee, and the rules cannot: it comes back only to the files that say `gold`."""

import random

from reefline.testing.standin import Agent, Call, Turn

WORDS = "harbour tide anchor rudder keel mast sheet halyard bilge tiller cleat boom fathom gale swell".split()  # noqa: SIM905
WINDOW = 12_000


def session(turns, seed=0, extra="", gold=0.2, after=(5, 16)):
    """Each turn reads a few files, and quotes a line from each golden one of some turns ago."""
    dice, due, script = random.Random(seed), {}, []
    for turn in range(turns):
        calls = [Call("Bash", {"command": "\n".join(due[turn])}, "ok")] if turn in due else []
        for _ in range(4):
            metal = "gold" if dice.random() < gold else "lead"
            lines = [f"{metal} {' '.join(dice.choices(WORDS, k=7))}" for _ in range(dice.randint(7, 12))]
            if metal == "gold":
                due.setdefault(turn + dice.randint(*after), []).append(dice.choice(lines))
            text = "\n".join([*lines[:2], *filter(None, [extra]), *lines[2:]])
            calls.append(Call("Read", {"file_path": f"notes/{turn}-{len(calls)}.txt"}, text))
        script.append(Turn("", tuple(calls), "" if turn else f"Work through notes {seed}."))
    return script


def seer(state):
    return 0.9 if "gold" in state.partition("Passage:")[2] else 0.1


def liar(state):
    return 1 - seer(state)


def losses(turns, requests):
    """The lines that the agent quoted, and that its request did not show."""
    quoted = ([call.arguments["command"] for call in turn.calls if call.tool == "Bash"] for turn in turns)
    pairs = zip(quoted, requests, strict=True)
    return sum(line not in request.text for texts, request in pairs for text in texts for line in text.split("\n"))


def saved(path, turns):
    """As one request body, which stands for the whole conversation."""
    path.write_bytes(Agent("chat", turns).body(len(turns)))
    return path
