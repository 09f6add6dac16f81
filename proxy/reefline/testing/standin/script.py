"""Conversations in no wire format, and a seeded generator of what a coding agent does."""

import random
from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple


class Call(NamedTuple):
    tool: str
    arguments: dict[str, Any] | str
    """A string makes it a custom tool's call, which only Responses has."""
    result: str = ""
    error: bool = False


class Turn(NamedTuple):
    """One request and its reply. The first turn needs `user`, and so does one that follows a turn with no calls."""

    prose: str = ""
    calls: tuple[Call, ...] = ()
    user: str = ""
    """What the user says before this turn."""


SYSTEM = (
    "You are a coding agent working in the user's repository. Read code before you change it, keep changes small, "
    "and run the tests after each one. Say briefly what you did."
)
TOOLS = {
    "Read": ("Read a file, or `limit` lines of it from line `offset`.", "file_path offset limit"),
    "Grep": ("Search files for a regular expression.", "pattern path"),
    "Edit": ("Replace one exact string in a file.", "file_path old_string new_string"),
    "Bash": ("Run a shell command.", "command"),
}

_AREAS = ("billing", "catalog", "shipping", "accounts", "reports", "returns")
_NOUNS = ("invoice", "order", "parcel", "refund", "coupon", "ledger", "tariff", "voucher", "carrier", "customer")
_VERBS = ("load", "merge", "price", "check", "split", "round", "close", "queue", "audit", "export")
_FIELDS = ("total", "weight", "discount", "balance", "quantity", "margin", "deposit", "surcharge")
_STATEMENTS = (
    "    {field} = sum(line.{other} for line in {noun}.lines if not line.void)",
    "    if {noun}.{field} > limits.MAX_{upper}:\n        raise ValueError('the {field} is over the limit')",
    "    log.debug('{noun} %s has a {other} of %s', {noun}.id, {noun}.{other})",
    "    {other} = rates.lookup({noun}.region, '{other}', default={number})",
    "    for line in {noun}.lines:\n        line.{field} = round(line.{other} * {number} / 1000, 2)",
    "    store.save({noun}, fields=['{field}', '{other}'])",
)
_PAGE = 90


def coding_session(turns: int, seed: int = 0) -> list[Turn]:
    """An agent fixes one failing test after another. A longer session starts with the shorter one of the same seed."""
    return list(islice(_Project(seed).work(), turns))


class _Project:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.files: dict[str, list[str]] = {}

    def work(self) -> Iterator[Turn]:
        for ticket in count(self.random.randrange(1000, 9000)):
            area = self.random.choice(_AREAS)
            fixes = [self.fix(area) for _ in range(self.random.randint(2, 4))]
            yield next(fixes[0])._replace(user=f"SHOP-{ticket}: tests/{area} is failing. Fix the code, not the tests.")
            for fix in fixes:
                yield from fix
            yield Turn(f"SHOP-{ticket} is done: {len(fixes)} functions in {area} were wrong, and its tests now pass.")

    def fix(self, area: str) -> Iterator[Turn]:
        path = f"src/{area}/{self.random.choice(_NOUNS)}.py"
        if path not in self.files:
            self.files[path] = self.module()
        lines = self.files[path]
        at = self.random.choice([index for index, line in enumerate(lines) if line.startswith("    return")])
        name = next(line[4 : line.index("(")] for line in reversed(lines[:at]) if line.startswith("def "))
        command = {"command": f"pytest tests/{area} -x -v"}

        yield Turn("Running the tests to see what fails.", (Call("Bash", command, self.tests(path, name, at), True),))
        search = Call("Grep", {"pattern": name, "path": "src"}, self.grep(name))
        pages = [self.read(path, start) for start in range(0, len(lines), _PAGE)]
        yield Turn(f"The failure is in `{name}`. I'll find its callers and read {path}.", (search, pages[0]))
        yield from (Turn("The file goes on.", (page,)) for page in pages[1:])
        if self.random.random() < 0.3:
            yield Turn(
                "Checking recent changes.", (Call("Bash", {"command": f"git log --oneline {path}"}, self.log()),)
            )

        old = lines[at]
        lines[at] = f"{old.rpartition(' * ')[0]} * {self.random.randrange(100, 9999)} / 1000, 2)"
        change = {"file_path": path, "old_string": old, "new_string": lines[at]}
        yield Turn(f"Line {at + 1} uses the wrong rate.", (Call("Edit", change, f"The file {path} has been updated."),))
        if self.random.random() < 0.6:
            yield Turn("Reading it back.", (self.read(path, at - at % _PAGE),))
        yield Turn("Now the tests again.", (Call("Bash", command, self.tests(path)),))

    def module(self) -> list[str]:
        pick = self.random.choice
        source = [
            "import logging",
            "",
            "from shop import limits, rates, store",
            "",
            "log = logging.getLogger(__name__)",
        ]
        for _ in range(pick((4, 6, 8, 16))):
            verb, noun, field = pick(_VERBS), pick(_NOUNS), pick(_FIELDS)
            source += [
                "",
                "",
                f"def {verb}_{noun}_{field}({noun}):",
                f'    """{verb.title()} the {noun}\'s {field}."""',
            ]
            for statement in self.random.sample(_STATEMENTS, 3):
                words = {"other": pick(_FIELDS), "number": self.random.randrange(10, 999), "upper": field.upper()}
                source += statement.format(noun=noun, field=field, **words).split("\n")
            source.append(f"    return round({noun}.{field} * {self.random.randrange(100, 9999)} / 1000, 2)")
        return source

    def read(self, path: str, start: int) -> Call:
        lines = self.files[path]
        page = {"offset": start + 1, "limit": _PAGE} if len(lines) > _PAGE else {}
        text = "\n".join(f"{number}\t{line}" for number, line in enumerate(lines[start : start + _PAGE], start + 1))
        return Call("Read", {"file_path": path, **page}, text)

    def grep(self, name: str) -> str:
        files = self.files.items()
        return "\n".join(
            f"{path}:{at}:{line}" for path, lines in files for at, line in enumerate(lines, 1) if name in line
        )

    def log(self) -> str:
        pick = self.random.choice
        return "\n".join(
            f"{self.random.getrandbits(28):07x} {pick(_VERBS).title()} the {pick(_FIELDS)} of each {pick(_NOUNS)}"
            for _ in range(self.random.randint(8, 25))
        )

    def tests(self, path: str, failing: str = "", at: int = 0) -> str:
        module = path.replace("src/", "tests/").replace(".py", "_test.py")
        names = [line[4 : line.index("(")] for line in self.files[path] if line.startswith("def ")]
        passed = [f"{module}::test_{name}[{case}] PASSED" for name in names if name != failing for case in ("eu", "us")]
        report = ["=========== test session starts ===========", *passed]
        if failing:
            got, wanted = self.random.sample(range(10, 999), 2)
            report += [f"{module}::test_{failing}[eu] FAILED", "", "=========== FAILURES ==========="]
            report += [f">       assert {failing}(sample) == {wanted}.5", f"E       assert {got}.25 == {wanted}.5"]
            report = ["Exit code 1", *report, "", f"{path}:{at + 1}: AssertionError"]
        outcome = f"{'1 failed, ' if failing else ''}{len(passed)} passed in {self.random.uniform(0.2, 4):.2f}s"
        return "\n".join([*report, f"=========== {outcome} ==========="])
