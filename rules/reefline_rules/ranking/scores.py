"""What each line and name is worth: its fitted chance of being used again, and what a reader needs besides."""

from collections.abc import Mapping

import numpy as np

from reefline_rules.analysis.lines import Form
from reefline_rules.analysis.spans import Floats, Mask
from reefline_rules.analysis.tools import Act
from reefline_rules.ranking import trees
from reefline_rules.ranking.candidates import Candidates
from reefline_rules.ranking.features import Evidence
from reefline_rules.ranking.pool import Pool, Voice, totals

RUN = 24  # rows that a judge is asked about together
RunKey = tuple[bytes, int]
"""A block's digest and a run's number in it, which stay the same from turn to turn."""
Leans = Mapping[RunKey, float]
"""What to add to the log of each run's worth: 0 changes nothing, and 6 or -6 is decisive."""

# Copying is not the only use of a text: a model also reasons from it. This is a worth per token, which fades with age.
READING = 3e-6
_HALF_LIFE = 8  # steps
# Its multipliers.
_READ_DEFINITION, _WRITTEN_DEFINITION = 1500.0, 20.0
_ERROR, _NEAR_ERROR = 400.0, 200.0
_ANSWER = 80.0  # what the model last told the user, which the user's next turn may refer to
_CONTROL = 60.0
_UNSEEN = 2000.0  # a result that was cut before the model had read it
_END, _END_ROWS = 200.0, 3  # the opening and the ending of a result that stays in its place
_REPEATED = 0.1
_ERRORS, _ERROR_CONTEXT = 9, 3  # the errors at each end of a result that count as such, and the rows around each


class Scores:
    def __init__(self, pool: Pool, candidates: Candidates, leans: Leans) -> None:
        evidence, model = Evidence(pool, candidates.replaced), trees.fitted()
        self.line_rates: Floats = model.lines.rates(evidence.of_lines(candidates.lines))
        """The expected uses of each of `candidates.lines`, by the rules alone."""
        self.name_rates: Floats = model.names.rates(evidence.of_names(candidates.names))
        self.lines, self.names = self.line_rates, self.name_rates
        self.reading = _reading_worths(pool, candidates)
        """For each row, per token."""
        if leans:
            lean = _by_row(pool, leans)
            self.lines = self.lines * trees.exp(lean[candidates.lines])
            self.names = self.names * trees.exp(lean[pool.mention_row[candidates.names]])


def _by_row(pool: Pool, leans: Leans) -> Floats:
    lean, blocks = np.zeros(len(pool.rows)), {entry.info.digest: block for block, entry in enumerate(pool.entries)}
    firsts = pool.firsts.tolist()
    for (digest, number), value in leans.items():
        if (block := blocks.get(digest)) is not None:
            lean[firsts[block] : firsts[block + 1]][number * RUN : (number + 1) * RUN] = value
    return lean


def _reading_worths(pool: Pool, candidates: Candidates) -> Floats:
    is_result, forms = pool.voice == Voice.RESULT, pool.rows["form"]
    by_block = READING * _HALF_LIFE / (_HALF_LIFE + pool.age)
    steps = pool.transcript.steps
    by_block[(pool.voice == Voice.PROSE) & [steps[step].human for step in pool.step.tolist()]] *= _ANSWER
    by_block[is_result] *= np.where(pool.age == 0, _UNSEEN, 1 + _CONTROL * pool.does(Act.CONTROL, Act.RECALL))[
        is_result
    ]

    # What comes first in a text says most about it.
    worths = pool.spread(by_block) * (1 + 8 / (8 + np.arange(len(forms)) - pool.firsts[pool.block])) / 1.3
    definitions = np.flatnonzero(forms == Form.DEFINITION)
    outline = np.where(pool.changes, _WRITTEN_DEFINITION, np.where(pool.is_file, _READ_DEFINITION, 0))
    outline = np.maximum(outline * 4 / (4 + pool.age), 1)
    worths[definitions] *= outline[pool.block[definitions]]
    is_error, is_near = _errors(pool, pool.spread(is_result & ~pool.is_file & ~pool.does(Act.SEARCH)))
    worths[is_error] *= _ERROR
    worths[is_near] *= _NEAR_ERROR
    rows = np.flatnonzero(candidates.paid)
    blocks = pool.block[rows, None]
    ends = (rows[:, None] + np.arange(1 - _END_ROWS, _END_ROWS)).clip(pool.firsts[blocks], pool.firsts[blocks + 1] - 1)
    worths[ends] = np.maximum(worths[ends], by_block[blocks] * _END * (pool.rows["size"][ends] < 80))
    is_repeat = pool.long.copy()
    is_repeat[candidates.lines] = False
    worths[is_repeat & ~pool.spread(pool.age == 0)] *= _REPEATED
    return np.asarray(worths)


def _errors(pool: Pool, is_output: Mask) -> tuple[Mask, Mask]:
    """The first and last errors of each output, and the rows around them."""
    is_error: Mask = is_output & (pool.rows["form"] == Form.ERROR)
    rows, before = np.flatnonzero(is_error), totals(is_error)
    firsts, ends = pool.firsts[pool.block[rows]], pool.firsts[pool.block[rows] + 1]
    outer = np.minimum(before[rows] - before[firsts], before[ends] - before[rows + 1]) < _ERRORS
    is_error[rows[~outer]] = False
    reach = np.where(pool.rows["size"][rows] > 150, 1, _ERROR_CONTEXT)[outer, None]
    shifts = np.arange(-_ERROR_CONTEXT, _ERROR_CONTEXT + 1).clip(-reach, reach)
    is_near = np.zeros(len(is_error), bool)
    is_near[(rows[outer, None] + shifts).clip(firsts[outer, None], ends[outer, None] - 1)] = True
    return is_error, is_near & ~is_error
