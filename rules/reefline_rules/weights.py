"""Written by `python -m bench.fit`."""

LINES: dict[str, tuple[float, ...]] = {"bias": (-6.0,), "age": (0, 0, -0.3, -0.6, -0.9, -1.2, -1.5, -1.8)}
NAMES: dict[str, tuple[float, ...]] = {"bias": (-6.0,), "age": (0, 0, -0.3, -0.6, -0.9, -1.2, -1.5, -1.8)}
