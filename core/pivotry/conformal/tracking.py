"""The row-by-row loop of the online rules."""

import math

import numpy as np

from pivotry.compiled import compiled
from pivotry.types import Floats, Ints

ACI_STEP = 0.005
PID_STEP = 0.1
"""As a share of the window's own threshold, so that the rule has no units."""


@compiled
def _slide(ordered: Floats, count: int, arriving: float, leaving: float) -> None:
    """Keep `ordered[:count]` sorted as a score arrives, and another, unless it is NaN, leaves."""
    slot = count - 1 if math.isnan(leaving) else np.searchsorted(ordered[:count], leaving)
    while slot > 0 and ordered[slot - 1] > arriving:
        ordered[slot] = ordered[slot - 1]
        slot -= 1
    while slot < count - 1 and ordered[slot + 1] < arriving:
        ordered[slot] = ordered[slot + 1]
        slot += 1
    ordered[slot] = arriving


@compiled
def _quantile(ordered: Floats, count: int, level: float) -> float:
    """The conformal threshold at a level that drifts, and so is no exact fraction."""
    k = math.ceil((count + 1) * level * (1 - 1e-13))
    return np.inf if k > count else -np.inf if k < 1 else ordered[k - 1]


@compiled
def _follow_series(
    scores: Floats, radii: Floats, level: float, pid: bool, window: int, delay: int
) -> None:
    ordered, recent = np.empty(min(window, len(scores))), np.full(min(window, len(scores)), np.nan)
    seen = judged = 0
    surplus, tracked, unit = 0.0, np.inf, 0.0  # The surplus is the misses beyond those allowed.
    for row in range(len(scores)):
        error = 0.0
        if row >= delay and not math.isnan(scores[row - delay]):
            score, slot = scores[row - delay], seen % window
            seen += 1
            _slide(ordered, min(seen, window), score, recent[slot])
            recent[slot] = score
            if not pid or judged or radii[row - delay] < np.inf:
                error = (score > radii[row - delay]) - (1 - level)
                surplus, judged = surplus + error, judged + 1
        count = min(seen, window)
        if not pid:
            radii[row] = _quantile(ordered, count, level + ACI_STEP * surplus)
            continue
        usual = _quantile(ordered, count, level)
        if not judged or usual == np.inf:
            radii[row] = tracked = usual
            continue
        unit = usual or ordered[count - 1] or unit
        tracked += PID_STEP / math.sqrt(delay) * unit * error
        # The integrator saturates when the surplus is out of bounds, which is the guarantee.
        angle = surplus * math.log(judged) / (judged + delay)
        push = unit * math.tan(angle) if abs(angle) < math.pi / 2 else angle * np.inf
        radii[row] = tracked + push


@compiled
def track(scores: Floats, starts: Ints, level: float, pid: bool, window: int, delay: int) -> Floats:
    """Each row's half-width. Series s is `scores[starts[s]:starts[s + 1]]`, NaN where unknown."""
    radii = np.empty(len(scores))
    for index in range(len(starts) - 1):
        start, stop = starts[index], starts[index + 1]
        _follow_series(scores[start:stop], radii[start:stop], level, pid, window, delay)
    return radii
