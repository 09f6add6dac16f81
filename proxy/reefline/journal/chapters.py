"""Reads the steps and sections back out of a chapter's Markdown."""

import re
from typing import NamedTuple

# Fenced text is matched whole, so that a heading inside a tool's output is not taken for the chapter's own.
_PARTS = re.compile(
    r"^(?:## Step (?P<step>\d+)$"
    r"|### (?P<fenced>Output of .*|User)\n(?P<fence>`{3,})\n(?P<body>(?s:.*?))\n(?P=fence)(?=\n\n[#\[]|\n\Z)"
    r"|### (?P<other>Call: .*|User|System|Assistant|Assistant's reasoning)$"
    r"|[^\s:]{1,80}:\n(?P<inner>`{3,})\n(?s:.*?)\n(?P=inner)$)",
    re.MULTILINE,
)


class Section(NamedTuple):
    """One block of a step. `start` and `end` bound its text, after the heading at `at`."""

    step: int
    title: str
    at: int
    start: int
    end: int

    @property
    def is_output(self) -> bool:
        return self.title.startswith("Output of ")


def sections_of(chapter: str) -> list[Section]:
    sections: list[Section] = []
    step, unfinished = 0, False
    for found in _PARTS.finditer(chapter):
        number = int(found["step"] or 0)
        if found["inner"] or (number and step and number != step + 1):
            continue
        if unfinished:
            sections[-1] = sections[-1]._replace(end=max(found.start() - 2, sections[-1].start))
        step, unfinished = number or step, bool(found["other"])
        if found["fenced"]:
            sections.append(Section(step, found["fenced"], found.start(), *found.span("body")))
        elif unfinished:
            sections.append(Section(step, found["other"], found.start(), found.end() + 1, len(chapter) - 1))
    return sections
