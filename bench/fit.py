"""Fit the ranking's weights to transcripts, and write them to `reefline_rules/ranking/weights.py`.

python -m bench.fit FOLDER [--hold-out GLOB ...]

The model is a Poisson regression on binned features: the weights of a passage's or a name's bins add up to the log
of its expected uses. Neighbouring bins are tied together, so that rare ones stay sane.
"""

import argparse
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from bench import fit_corpus
from bench.fit_labels import Rows, collect
from reefline_rules.ranking import weights

RIDGE, SMOOTHING, ROUNDS = 8.0, 100.0, 25
UNORDERED = ("act", "shape", "form")  # features whose bins have no order
Table = dict[str, tuple[float, ...]]


def fit(rows: Rows, ridge: float = RIDGE, smoothing: float = SMOOTHING) -> Table:
    """Newton's method, one feature at a time."""
    uses, chances = np.array(rows.uses), np.array(rows.chances)
    columns = {name: (np.array(where), np.array(bins)) for name, (where, bins) in sorted(rows.columns.items())}
    table = {name: np.zeros(bins.max() + 1) for name, (_, bins) in columns.items()}
    table["bias"] += np.log(uses.sum() / chances.sum())
    expected = chances * np.exp(table["bias"][0])
    for _ in range(ROUNDS):
        for name, (where, bins) in columns.items():
            row, identity = table[name], np.eye(len(table[name]))
            steps = np.diff(identity, axis=0)
            ties = ridge * identity if name.endswith(UNORDERED) else smoothing * steps.T @ steps
            penalty = (ridge * identity + ties) * (name != "bias")
            predicted = np.bincount(bins, expected[where])
            slope = np.bincount(bins, uses[where]) - predicted - penalty @ row
            change = np.linalg.solve(np.diag(predicted) + penalty, slope).clip(-0.5, 0.5)
            row += change
            expected[where] *= np.exp(change)[bins]
    return {name: tuple(round(float(weight), 2) + 0.0 for weight in row) for name, row in table.items()}


def captured(table: Table, rows: Rows, share: float) -> float:
    """The share of all uses that falls on the best-ranked `share` of lines or names."""
    scores = np.zeros(len(rows.uses))
    for name, (where, bins) in rows.columns.items():
        scores[where] += np.take(table.get(name, (0.0,)), bins, mode="clip")
    order = np.argsort(-scores)
    chances, uses = np.cumsum(np.array(rows.chances)[order]), np.cumsum(np.array(rows.uses)[order])
    return float(np.interp(share * chances[-1], chances, uses) / uses[-1])


def source(tables: dict[str, Table]) -> str:
    text = '"""Log weights by feature and bin (see evidence.py). Written by `python -m bench.fit`."""\n'
    for title, table in tables.items():
        rows = "".join(f'    "{name}": {row},\n' for name, row in table.items())
        text += f"\n{title}: dict[str, tuple[float, ...]] = {{\n{rows}}}\n"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="transcripts, as Chat Completions bodies")
    parser.add_argument("--hold-out", nargs="*", default=[], metavar="GLOB", help="names to test on and not fit to")
    parser.add_argument("--output", type=Path, default=Path(weights.__file__))
    options = parser.parse_args()

    transcripts = fit_corpus.load(options.folder)
    held = [each for each in transcripts if any(fnmatchcase(each.name, glob) for glob in options.hold_out)]
    training, testing = collect([each for each in transcripts if each not in held]), collect(held)
    tables = {}
    for title, rows, unseen in zip(("LINES", "NAMES"), training, testing, strict=True):
        if not any(rows.uses):
            raise SystemExit(f"{options.folder} holds no transcript long enough to learn from")
        table = tables[title] = fit(rows)
        report = f"The best fifth of {title.lower()} holds {captured(table, rows, 0.2):.0%} of later uses"
        print(
            report + (f", and {captured(table, unseen, 0.2):.0%} in held-out transcripts" if any(unseen.uses) else "")
        )
    options.output.write_text(source(tables))


if __name__ == "__main__":
    main()
