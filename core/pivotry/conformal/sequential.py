"""Intervals for rows in time order, each from earlier rows alone."""

from fractions import Fraction

import numpy as np

from pivotry.conformal.ranks import fewest_scores
from pivotry.conformal.results import Intervals
from pivotry.conformal.scores.bands import BandScore, excess
from pivotry.errors import InputError, suggestion
from pivotry.types import Floats, Ints

RULES = ("pid", "aci")
DEFAULT_RULE, DEFAULT_WINDOW = "pid", 500
MOST_WINDOW = 100_000


def check_options(rule: str, window: int, delay: int, level: Fraction) -> None:
    if rule not in RULES:
        raise InputError(f"There is no --rule {rule!r}. {suggestion(rule, RULES)}")
    if not 1 <= delay < 2**62:
        raise InputError(
            "--delay must be 1 or more: a row's target cannot inform its own interval."
        )
    if not fewest_scores(level) <= window <= MOST_WINDOW:
        raise InputError(
            f"--window must be from {fewest_scores(level):,}, at this level, to {MOST_WINDOW:,}."
        )


def follow(
    target: Floats,
    prediction: Floats,
    series: Ints,
    level: Fraction,
    rule: str,
    window: int,
    delay: int,
) -> Intervals:
    """ACI (Gibbs, Candès 2021) or conformal PID (Angelopoulos, Candès, Tibshirani 2023).

    Each series' long-run miss rate tends to 1 − level for any sequence; no single row is promised
    coverage. `delay` counts the rows of a series, and a series of -1 is missing.
    """
    from pivotry.conformal.tracking import track

    check_options(rule, window, delay, level)
    prediction = np.where(series < 0, np.nan, prediction)
    scores = np.maximum(excess(prediction, target), excess(-prediction, -target))
    order = np.argsort(series, kind="stable")
    starts = np.flatnonzero(np.diff(series[order], prepend=-2, append=-2))
    radius = np.empty(len(scores))
    radius[order] = track(scores[order], starts, float(level), rule == "pid", window, delay)
    # An empty interval is the prediction alone.
    reach = np.maximum(radius, 0)
    return BandScore().intervals(level, prediction - reach, prediction + reach, prediction)
