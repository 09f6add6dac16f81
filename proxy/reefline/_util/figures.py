"""Figures as people read them."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "-"
    return f"{'-' if amount < 0 else ''}${abs(amount):,.{4 if 0 < abs(amount) < 0.1 else 2}f}"
