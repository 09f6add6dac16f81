"""Figures as people read them."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def dollars(amount: float | None, exact_below: float = 0.01) -> str:
    """In cents, or to four places if it is small."""
    if amount is None:
        return "-"
    return f"{'-' if amount < 0 else ''}${abs(amount):,.{4 if 0 < abs(amount) < exact_below else 2}f}"
