"""Fit the ranking's trees to transcripts, and write them to `reefline_rules/ranking/model.json`.

python -m bench.fit FOLDER... [--hold-out FOLDER]

It needs the `fit` extra. With `--hold-out`, the repositories are dealt into groups instead, and one model is written
there for each group, fitted without it. Put one in the place of `model.json` to score that group's transcripts.
"""

import argparse
import json
import math
import tempfile
from pathlib import Path

import numpy as np
from catboost import CatBoostClassifier

from bench import fit_corpus
from bench.fit_labels import UNUSED_SAMPLE, Rows, collect
from reefline_rules.ranking import trees

SHAPES = {
    "lines": {"iterations": 120, "depth": 6, "learning_rate": 0.1},
    "names": {"iterations": 60, "depth": 5, "learning_rate": 0.2},
}
SETTINGS = {"l2_leaf_reg": 30, "border_count": 15, "rsm": 0.2, "random_strength": 3, "leaf_estimation_iterations": 1}
USED_WEIGHT = 3
# The features that may only raise the chance of use, and those that may only lower it. A few dozen transcripts are too
# few for the trees to be trusted with more freedom.
RAISING = ("copies", "times ", "written ", "reused ", "imports ", "in output ", "names talked", "definition ", "words ")
LOWERING = ("age", "distance", "last ", "file last touched", "rows to ", "comments ")


def fit(moments: list[Rows], shape: dict) -> dict:
    """The odds of a weighted classifier are the expected uses, up to the factor that the sampling brought in."""
    names = list(moments[0].columns)
    table = np.array([np.concatenate([rows.columns[name] for rows in moments]) for name in names], np.float32).T
    uses = np.concatenate([rows.uses for rows in moments])
    weights = np.concatenate([np.where(rows.uses > 0, rows.uses * USED_WEIGHT, rows.watched) for rows in moments])
    signs = [name.startswith(RAISING) - name.startswith(LOWERING) for name in names]
    model = CatBoostClassifier(
        **shape, **SETTINGS, monotone_constraints=signs, model_shrink_rate=0, verbose=0, allow_writing_files=False
    )
    model.fit(table, uses > 0, sample_weight=weights)
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(f"{folder}/model", format="json")
        saved = json.loads(Path(folder, "model").read_text())
    forest = _compact(saved["oblivious_trees"], names, shape["depth"])
    bias = saved["scale_and_bias"][1][0] + math.log(UNUSED_SAMPLE / USED_WEIGHT)
    return {"bias": round(bias * trees.LEAF_UNIT), **forest}


def _compact(saved: list[dict], names: list[str], depth: int) -> dict:
    """Each tree's questions become indexes into the list of all features' borders."""
    asked = [[(s["float_feature_index"], float(f"{s['border']:.5g}")) for s in tree["splits"]] for tree in saved]
    questions = sorted({question for each in asked for question in each})
    borders: dict[str, list[float]] = {}
    for feature, border in questions:
        borders.setdefault(names[feature], []).append(border)
    compact = [
        {  # a shallow tree is filled up with questions that make no difference
            "questions": [*map(questions.index, each), *[0] * (depth - len(each))],
            "leaves": [round(leaf * trees.LEAF_UNIT) for leaf in tree["leaf_values"]] * 2 ** (depth - len(each)),
        }
        for each, tree in zip(asked, saved, strict=True)
    ]
    return {"borders": borders, "trees": compact}


def write(path: Path, moments: list[tuple[Rows, Rows]], left_out: list[str]) -> None:
    if not any(lines.uses.any() for lines, _ in moments):
        raise SystemExit("No transcript is long enough to learn from")
    forests = {name: fit([each[side] for each in moments], shape) for side, (name, shape) in enumerate(SHAPES.items())}
    text = json.dumps({"left_out": left_out, **forests}, separators=(",", ":"))
    path.write_text(
        text.replace('{"questions"', '\n{"questions"').replace('],"', '],\n"').replace('\n"lea', '"lea') + "\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, help="transcripts, as Chat Completions bodies")
    parser.add_argument("--hold-out", type=Path, metavar="FOLDER", help="where the models for testing go")
    parser.add_argument("--groups", type=int, default=4)
    options = parser.parse_args()

    moments: dict[str, list[tuple[Rows, Rows]]] = {}
    for sample in (sample for folder in options.folders for sample in fit_corpus.load(folder)):
        moments.setdefault(sample.repository, []).extend(collect(sample))
    if not options.hold_out:
        write(Path(trees.__file__).with_name("model.json"), [m for each in moments.values() for m in each], [])
        return
    groups: list[list[str]] = [[] for _ in range(options.groups)]
    for repository in sorted(moments, key=lambda name: -len(moments[name])):
        min(groups, key=lambda group: sum(len(moments[name]) for name in group)).append(repository)
    options.hold_out.mkdir(parents=True, exist_ok=True)
    for number, group in enumerate(groups):
        others = [moment for name, each in moments.items() if name not in group for moment in each]
        write(options.hold_out / f"model-{number}.json", others, group)


if __name__ == "__main__":
    main()
