"""The public functions. Wherever one takes a column, it takes a name or an array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pivotry.columns import Columns
from pivotry.conformal import sequential
from pivotry.conformal.calibrating import calibrate_rows
from pivotry.conformal.calibration import Calibration
from pivotry.conformal.evaluation import Coverage, judge, summarise
from pivotry.conformal.gate import Check, run_check
from pivotry.conformal.inputs import as_names, by_class, classes_of, resolve
from pivotry.conformal.outlying import Outliers, Reference, Scoring
from pivotry.conformal.results import Intervals
from pivotry.conformal.settings import LISTS, Settings
from pivotry.levels import DEFAULT_LEVEL, Level, as_level
from pivotry.types import Progress, no_progress

_COLUMN_OPTIONS = ("target", "prediction", "lower", "upper", "scale", "group", "fold_by", "weight")


def calibrate(
    data: Any = None,
    *,
    classes: Sequence[Any] | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Calibration:
    """Calibrate on labelled rows: a data frame, an Arrow table, a mapping of arrays or a matrix.

    The options are those of `conformal calibrate`, listed in `Settings`; `target` is required.
    `probabilities` is a prefix, or a matrix whose columns are `classes` (or its own labels).
    """
    rows, names = resolve(
        data, {role: options[role] for role in _COLUMN_OPTIONS if role in options}
    )
    names |= {name: as_names(options.get(name)) for name in LISTS}
    if not isinstance(matrix := options.get("probabilities"), str | None):
        labels = as_names(classes) or classes_of(matrix)
        names["probabilities"] = prefix = "probability of "
        columns = zip(labels, by_class(matrix, labels), strict=True)
        rows = rows.with_columns({f"{prefix}{label}": column for label, column in columns})
    return calibrate_rows(rows, Settings(**options | names), progress)


def evaluate(
    calibration: Calibration,
    data: Any = None,
    *,
    by: Any = None,
    level: Level | Sequence[Level] | None = None,
    drop_missing: bool = False,
    seed: int = 0,
    **arrays: Any,
) -> list[Coverage]:
    """Coverage and width on labelled rows: overall, and then for each value of `by`."""
    rows, names = resolve(calibration.gather(data, arrays), {"by": by})
    judged = judge(calibration, [rows], calibration.levels(level), drop_missing, seed)
    return summarise(calibration, judged, names["by"])


def check(
    calibration: Calibration,
    data: Any = None,
    *,
    false_alarm: Level = "0.01",
    level: Level | None = None,
    drop_missing: bool = False,
    seed: int = 0,
    **arrays: Any,
) -> Check:
    """Test whether labelled rows are covered less than the calibration promises."""
    batches = [calibration.gather(data, arrays)]
    judged = judge(calibration, batches, calibration.levels(level), drop_missing, seed)
    return run_check(calibration, judged, as_level(false_alarm, "false-alarm rate"))


def outliers(
    reference: Any,
    data: Any,
    *,
    score_column: str | None = None,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    categories: Sequence[str] | None = None,
    fdr: Level = "0.1",
    drop_missing: bool = False,
    seed: int = 0,
) -> Outliers:
    """Flag the rows of `data` that are stranger than the reference's, by a column or a detector."""
    rate = as_level(fdr, "false discovery rate")
    scoring = Scoring(score_column, *map(as_names, (features, ignore, categories)))
    ordinary = Reference.of(Columns.of(reference), scoring, drop_missing, seed)
    return ordinary.test([Columns.of(data)], rate)


def online(
    data: Any = None,
    *,
    target: Any,
    prediction: Any,
    series: Any = None,
    rule: str = sequential.DEFAULT_RULE,
    window: int = sequential.DEFAULT_WINDOW,
    delay: int = 1,
    level: Level = DEFAULT_LEVEL,
) -> Intervals:
    """Intervals for rows in time order, whose long-run miss rate is 1 − level for any sequence."""
    rows, names = resolve(data, {"target": target, "prediction": prediction, "series": series})
    if rows.index(names["target"]) == rows.index(names["prediction"]):
        raise rows.error("the target cannot be its own prediction.", names["target"])
    codes = np.zeros(len(rows), np.intp) if series is None else rows.labels(names["series"]).codes
    outcomes, centres = rows.numbers(names["target"]), rows.numbers(names["prediction"])
    found = sequential.follow(outcomes, centres, codes, as_level(level), rule, window, delay)
    why = "A series starts that way, and returns to it after a long run of misses."
    found.tally.warn(found.level, why)
    return found
