"""From settings and labelled rows to a calibration: each setting picks a part."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pivotry.columns import Columns
from pivotry.conformal import models
from pivotry.conformal.calibration import Calibration, Roles
from pivotry.conformal.calibrators import Conditional, Ranked, Weighted
from pivotry.conformal.calibrators.weighted import read_weights
from pivotry.conformal.design import Design
from pivotry.conformal.folds import shuffled_units
from pivotry.conformal.given import GivenBand, GivenProbabilities
from pivotry.conformal.methods import Cross, Full, Method, Split
from pivotry.conformal.methods.cross import Deletions, Refits
from pivotry.conformal.methods.least_squares import LeastSquares
from pivotry.conformal.methods.split import MakeCalibrator
from pivotry.conformal.ranks import fewest_scores, rank
from pivotry.conformal.scores import BandScore, ClassScore, Score
from pivotry.conformal.scores.classes import RAPS_PENALTY
from pivotry.conformal.settings import Settings
from pivotry.errors import InputError, listed, warn
from pivotry.levels import as_level, percent
from pivotry.types import Ints, Progress, no_progress

DEFAULT_FOLDS = 10
MOST_REFITS = 1000


def calibrate_rows(
    rows: Columns, settings: Settings, progress: Progress = no_progress
) -> Calibration:
    roles = _roles(rows, settings)
    given = None if settings.fitted else _given_model(rows, settings)
    inputs = _features(rows, settings) if given is None else given.features
    _refuse_target_as_input(rows, settings.target, [*inputs, *roles.numbers, *roles.labels])
    rows = _complete(rows, settings, roles, inputs if given else ())
    fitting_rows = 0 if given else len(rows)
    method: Method
    score: Score
    if settings.method == "split":
        if given:
            model, score = given, _score(rows, settings, getattr(given, "classes", None))
        else:
            model, score, rows = _fit_on_part(rows, inputs, settings, roles, progress)
            fitting_rows -= len(rows)
        make = _calibrator(rows, roles)
        method = Split.calibrate(model, score, rows, settings.target, roles.group, make)
    else:
        method = _fit_on_all(rows, inputs, settings, progress)
    target, level = rows.names[rows.index(settings.target)], as_level(settings.level)
    made = Calibration(target, level, settings.method, method, roles, len(rows), fitting_rows)
    _warn_if_too_few(made, rows)
    return made


def _roles(rows: Columns, settings: Settings) -> Roles:
    names = rows.features(settings.condition_on or (), ignore=[])
    stated = rows.features(settings.categories or (), ignore=[])
    numbers = tuple(name for name in names if name not in stated and rows.kind(name) == "number")
    texts = tuple(name for name in names if name not in numbers)
    if len(texts) == 1 and not numbers and settings.group is None:
        return Roles(group=texts[0])  # The same thresholds, with no linear programme.
    return Roles(settings.group, numbers, texts, settings.weight, settings.fold_by)


def _given_model(rows: Columns, settings: Settings) -> GivenBand | GivenProbabilities:
    if settings.probabilities is not None:
        return GivenProbabilities.find(rows, settings.probabilities, settings.named_columns)
    ends = [name for name in (settings.lower, settings.upper) if name is not None]
    ends = ends or [str(settings.prediction)]
    return GivenBand(ends[0], ends[-1], settings.scale, settings.prediction)


def _features(rows: Columns, settings: Settings) -> list[str]:
    ignore = list(settings.ignore or ())
    if settings.features is None:
        ignore += filter(None, (settings.target, settings.weight, settings.fold_by))
    features = rows.features(settings.features, ignore)
    if not features:
        raise rows.error("no columns are left to fit a model on.")
    return features


def _refuse_target_as_input(rows: Columns, target: str, inputs: Sequence[str]) -> None:
    if rows.index(target) in map(rows.index, inputs):
        raise rows.error(
            "the target is unknown for new rows, so it cannot be an input too.", target
        )


def _complete(rows: Columns, settings: Settings, roles: Roles, given: Sequence[str]) -> Columns:
    numbers, labels = [*given, *roles.numbers], [*roles.labels, *filter(None, [roles.fold_by])]
    if not settings.classes and rows.kind(settings.target) == "text":
        try:
            rows.numbers(settings.target)
        except InputError as error:
            raise InputError(f"{error} For classes, use --classify or --probabilities.") from None
    (labels if settings.classes else numbers).insert(0, settings.target)
    rows = rows.complete(numbers, labels, settings.drop_missing)
    if not len(rows):
        raise rows.error("there are no rows to calibrate on.")
    if roles.weight and not read_weights(rows, roles.weight).any():
        raise rows.error("every weight is zero.", roles.weight)
    return rows


def _band_score(settings: Settings) -> BandScore:
    return BandScore(settings.tails, *map(float, settings.clip or ()))


def _score(
    rows: Columns, settings: Settings, given: tuple[str, ...] | None
) -> BandScore | ClassScore:
    """With no classes `given` by probability columns, the classes are the labels of these rows."""
    if not settings.classes:
        return _band_score(settings)
    name = settings.score or "lac"
    return ClassScore(
        name,
        classes=given or rows.labels(settings.target).values,
        closed=given is not None,
        per_class=settings.per_class,
        seed=settings.seed if settings.randomize else None,
        penalty=RAPS_PENALTY if name == "raps" else 0.0,
    )


def _choice(rows: Columns, features: Sequence[str], settings: Settings) -> models.ModelChoice:
    stated = tuple(rows.features(settings.categories or (), ignore=[]))
    try:
        return replace(settings.choice, categories=stated).for_table(rows, features)
    except InputError as error:
        raise InputError(f"{error} If the column holds labels, name it in --categories.") from None


def _clusters(rows: Columns, column: str | None) -> Ints | None:
    return None if column is None else rows.labels(column).codes


def _units(rows: Columns, settings: Settings) -> tuple[Ints, int]:
    units = shuffled_units(len(rows), _clusters(rows, settings.fold_by), settings.seed)
    if units.max() < 1:
        what = f"values of {settings.fold_by!r}" if settings.fold_by else "rows"
        raise rows.error(f"fitting a model and calibrating it takes at least two {what}.")
    return units, int(units.max()) + 1


def _fit_on_part(
    rows: Columns, features: Sequence[str], settings: Settings, roles: Roles, progress: Progress
) -> tuple[Any, Score, Columns]:
    """A model, its score, and the rows that it never saw."""
    (units, count), level = _units(rows, settings), as_level(settings.level)
    share = settings.calibration_fraction or max(
        models.calibration_share(count, float(level)), _share_for_parts(rows, settings, roles)
    )
    kept_back = units < np.clip(round(share * count), 1, count - 1)
    fitting, held_out = rows.take(~kept_back), rows.take(kept_back)
    choice, clusters = _choice(rows, features, settings), _clusters(fitting, settings.fold_by)
    # A label that only calibration rows have is as unknown as one that only new rows have.
    score = _score(rows if settings.per_class else fitting, settings, None)
    if isinstance(score, BandScore):
        known = score.outcomes(rows, settings.target)[~kept_back]
        band = models.fit_band(fitting, features, known, clusters, choice, float(level), progress)
        return band, score, held_out
    codes = score.outcomes(rows, settings.target).codes
    unknown, held = int((codes < 0).sum()), len(held_out)
    if unknown > max(held - rank(held, level), 0) and unknown > held * (1 - level):
        raise rows.error(
            f"{unknown:,} of {held:,} calibration rows have a class that no fitting row has, so no "
            f"sets can cover {percent(level)}%. Merge the rare classes, or lower --level.",
            settings.target,
        )
    classes = len(score.classes)
    model = models.fit_classifier(
        fitting, features, codes[~kept_back], classes, choice, progress, clusters
    )
    return model, score, held_out


def _share_for_parts(rows: Columns, settings: Settings, roles: Roles) -> float:
    """Each group, class or term needs rows of its own, so the smallest decides, up to a half."""
    columns = [*roles.labels, *[settings.target] * settings.per_class]
    sizes = [int(np.bincount(rows.labels(name).codes).min()) for name in columns]
    if not sizes and not roles.condition_numbers:
        return 0.0
    level = _band_score(settings).side_level(as_level(settings.level))
    needed = 4 * fewest_scores(level) * (1 + len(roles.condition_numbers))
    return min(0.5, needed / min(sizes, default=len(rows)))


def _calibrator(rows: Columns, roles: Roles) -> MakeCalibrator:
    if roles.weight:
        weights = read_weights(rows, roles.weight)
        return lambda strata, order: Weighted(strata, weights[order], roles.weight)
    if (clusters := _clusters(rows, roles.fold_by)) is not None:
        return lambda strata, order: Weighted.of_clusters(strata, clusters[order])
    if roles.condition_on:
        design = Design.fit_exactly(rows, roles.condition_on, roles.condition_texts)
        matrix, _ = design.matrix(rows)
        return lambda strata, order: Conditional(strata, design, matrix[order])
    return lambda strata, order: Ranked(strata)


def _fit_on_all(
    rows: Columns, features: Sequence[str], settings: Settings, progress: Progress
) -> Cross | Full:
    score, choice = _band_score(settings), _choice(rows, features, settings)
    target = score.outcomes(rows, settings.target)
    (units, count), clusters = _units(rows, settings), _clusters(rows, settings.fold_by)
    if settings.method != "cv+" and choice.name == "linear":
        whole = LeastSquares.fit(rows, features, choice.categories, target)
        if settings.method == "full":
            return Full(whole, score)
        fits = Deletions(whole)
        return Cross.calibrate(fits, score, fits.held_out(rows), target, np.arange(count), None)
    fold_count = (
        (settings.folds or min(DEFAULT_FOLDS, count)) if settings.method == "cv+" else count
    )
    if fold_count > min(count, MOST_REFITS):
        raise rows.error(
            f"that needs {fold_count:,} fits, and the limit here is {min(count, MOST_REFITS):,}. "
            "Use --method cv+ with fewer --folds."
        )

    def fit(kept: Ints) -> models.FittedPoint:
        own = None if clusters is None else clusters[kept]
        return models.fit_point(rows.take(kept), features, target[kept], choice, own)

    refits, held_out = Refits.fit(rows, units % fold_count, fit, progress)
    return Cross.calibrate(refits, score, held_out, target, units % fold_count, clusters)


def _warn_if_too_few(made: Calibration, rows: Columns) -> None:
    needed = fewest_scores(made.method.score.side_level(made.level))
    short, groups = made.method.sizes < needed - 1e-9, getattr(made.method, "groups", ())
    names = [groups[index] for index in np.flatnonzero(short.any(axis=0))] if groups else []
    if made.per_class:
        names += [made.classes[index] for index in np.flatnonzero(short.any(axis=1))]
    for labels in map(rows.labels, made.roles.condition_texts):
        names += [
            labels.values[code] for code in np.flatnonzero(np.bincount(labels.codes) < needed)
        ]
    if names or short.any():
        where = f" for {listed(names)}" if names else ""
        problem = f"Too few calibration rows for a finite threshold at {percent(made.level)}%"
        warn(f"{problem}{where}. {made.why_unbounded(made.level)}")
