"""Describes a request's size, in words that refusals and `reefline explain` share."""

from reefline.formats.record import Record

SHARES = {
    "system": "system text",
    "tools": "tool definitions",
    "user": "user turns",
    "pinned": "pinned results",
    "other": "the rest",
}


def facts(record: Record) -> list[tuple[str, str]]:
    """Headings and their text."""
    window = f"{record.window:,} tokens ({record.window_source})" if record.window else "unknown"
    lines = [
        ("Window", f"{window}, {record.reserved:,} reserved for output"),
        ("Received", f"{record.tokens_in:,} tokens, {record.bytes_in:,} bytes"),
        (
            "At its smallest" if record.outcome == "refused" else "Forwarded",
            f"{record.tokens_out:,} tokens, {record.bytes_out:,} bytes",
        ),
    ]
    if diagnosis := record.diagnosis:
        sizes = {label: getattr(diagnosis, name) for name, label in SHARES.items()}
        whole = max(1, sum(sizes.values()))
        lines.append(("Shares", ", ".join(f"{label} {size:,} ({size / whole:.0%})" for label, size in sizes.items())))
        lines.append(("Largest", ", ".join(f"{item.name} ({item.tokens:,})" for item in diagnosis.largest)))
    if record.steps:
        lines.append(("Steps", "; ".join(f"{s.name} saved {s.saved:,} ({s.stopped})" for s in record.steps)))
    if diagnosis and diagnosis.fix:
        lines.append(("Fix", diagnosis.fix))
    return lines
