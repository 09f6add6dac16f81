"""Plain aligned text for people. Every cell is made printable, since much of it comes from conversations."""

from collections.abc import Collection, Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from reefline._util.figures import dollars as dollars
from reefline._util.terminal import printable


def cell(value: object) -> str:
    text = f"{value:,}" if isinstance(value, int) else "-" if value is None else str(value)
    return printable(text).replace("\n", r"\n").replace("\t", " ")


def table(rows: Iterable[Sequence[object]], right: Collection[int] = (), indent: str = "") -> str:
    """`right` numbers the columns that are aligned to the right."""
    grid = Table.grid(padding=(0, 2))
    for row in rows:
        grid.add_row(*(Text(cell(value)) for value in row))  # a plain string would be read as markup
    for number, column in enumerate(grid.columns):
        column.justify = "right" if number in right else "left"
    lines = Console(width=1 << 30).render_lines(grid, pad=False)
    return "\n".join((indent + "".join(piece.text for piece in line)).rstrip() for line in lines)


def percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.0%}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if abs(count) < 1000:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"
