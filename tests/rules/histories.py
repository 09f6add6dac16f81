"""Short ways to write a history, and to relieve it."""

import json
import random

from reefline_rules.conversation import Block, Kind, Message, Role
from reefline_rules.plan import Budget, Options
from reefline_rules.planner import Planner
from reefline_rules.view import apply

WORDS = "harbour tide anchor rudder keel mast sheet halyard bilge tiller cleat boom fathom gale swell".split()  # noqa: SIM905


def block(kind, text, **more):
    return Block(kind, text, tokens=4 + len(text) // 3, **more)


def prose(lines, seed=0):
    dice = random.Random(seed)
    return "\n".join(" ".join(dice.choices(WORDS, k=9)) for _ in range(lines))


def numbered(text, first=1):
    return "\n".join(f"{number}\t{line}" for number, line in enumerate(text.split("\n"), first))


class Talk:
    def __init__(self, request="Fix the tide tables."):
        self.messages = [Message(Role.SYSTEM, (block(Kind.SYSTEM, "You are an agent."),))]
        self.user(request)

    def user(self, text):
        self.messages.append(Message(Role.CLIENT, (block(Kind.USER, text),)))

    def say(self, text):
        self.messages.append(Message(Role.MODEL, (block(Kind.PROSE, text),)))

    def call(self, tool, result, error=False, **arguments):
        """Gives the call's id."""
        id = f"call-{len(self.messages)}"
        self.messages.append(Message(Role.MODEL, (block(Kind.CALL, json.dumps(arguments), call_id=id, tool=tool),)))
        self.messages.append(Message(Role.CLIENT, (block(Kind.RESULT, result, call_id=id, error=error),)))
        return id

    def go_on(self, steps=3, lines=0):
        """Three steps make all that came before them old."""
        for _ in range(steps):
            self.call("Bash", prose(lines, len(self.messages)) or "ok", command=f"step {len(self.messages)}")

    def client(self, *blocks):
        self.messages.append(Message(Role.CLIENT, blocks))

    def relieve(self, target, limit=10**6, limits=None, previous=None, **options):
        budget = Budget(target, limit, **limits or {})
        self.relief = Planner().relieve(self.messages, budget, Options(**options), previous=previous)
        self.sent = [each for message in apply(self.messages, self.relief.plan) for each in message.blocks]
        self.text = "\n".join(each.text for each in self.sent)
        return self.relief

    def kinds_of(self, text):
        """The kinds of the sent blocks that hold a text."""
        return {each.kind for each in self.sent if text in each.text}

    def brief(self, tokens=1500):
        return Planner().brief(self.messages, Options(), tokens)

    def reason(self, id):
        cuts = self.relief.plan.cuts
        return next((cut.reason for cut in cuts if self.messages[cut.at.message].blocks[0].call_id == id), None)

    def result(self, id):
        return next((each.text for each in self.sent if each.call_id == id and each.kind is Kind.RESULT), None)


def unseen(messages):
    """Copies about which nothing has been worked out."""
    return [Message(message.role, message.blocks) for message in messages]
