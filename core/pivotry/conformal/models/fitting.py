"""From the fitting rows to a frozen model. Nothing here ever sees a calibration row."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pivotry.columns import Columns
from pivotry.conformal.folds import shuffled_units
from pivotry.conformal.models import params
from pivotry.conformal.models.choice import ModelChoice
from pivotry.conformal.models.encoder import Encoder
from pivotry.conformal.models.encoding import INDICATORS, Encoded, encode
from pivotry.conformal.models.fitted import FittedBand, FittedClassifier, FittedPoint
from pivotry.conformal.models.learners import learn
from pivotry.conformal.models.parts import Linear, Stack, beside, constant, mapped
from pivotry.conformal.models.sample import Sample, centre_and_spread, cross_fit, held_out
from pivotry.errors import InputError
from pivotry.types import Floats, Ints, Progress, no_progress


def fit_encoder(rows: Columns, features: Sequence[str]) -> Encoder:
    """An encoder that needs no target."""
    return encode(rows, features).encoder


def _name(choice: ModelChoice) -> str:
    return "boosting" if choice.name == "auto" else choice.name


def fit_point(
    rows: Columns, features: Sequence[str], target: Floats, choice: ModelChoice
) -> FittedPoint:
    centre, spread = centre_and_spread(target)
    encoded, sample = _prepare(rows, features, ((target - centre) / spread)[:, None], None, choice)
    with _fitting(choice):
        model = learn(_name(choice), choice.params, sample)
    return FittedPoint(encoded.encoder, mapped(model, np.array([[spread]]), centre), _name(choice))


def fit_classifier(
    rows: Columns,
    features: Sequence[str],
    classes: Ints,
    class_count: int,
    choice: ModelChoice,
    progress: Progress = no_progress,
    clusters: Ints | None = None,
) -> FittedClassifier:
    encoded, sample = _prepare(rows, features, np.eye(class_count)[classes], clusters, choice)
    with _fitting(choice):
        model = learn(_name(choice), choice.params, sample)
    return FittedClassifier(encoded.encoder, model, f"{_name(choice)}. {encoded.description}")


def fit_band(
    rows: Columns,
    features: Sequence[str],
    target: Floats,
    clusters: Ints | None,
    choice: ModelChoice,
    level: float,
    progress: Progress = no_progress,
) -> FittedBand:
    centre, spread = centre_and_spread(target)
    standard = ((target - centre) / spread)[:, None]
    encoded, sample = _prepare(rows, features, standard, clusters, choice)
    learner = functools.partial(learn, _name(choice), choice.params)
    steps, low, high = itertools.count(1), 0.0, 0.0
    with _fitting(choice):
        point, scale = learner(sample), constant(1, np.ones(1))
        if choice.score != "absolute":
            _, predicted = cross_fit(learner, sample, lambda: progress(next(steps), 5))
            held = held_out(sample)
            errors = held.target - predicted
            sizes = np.abs(errors) + 0.1 * np.abs(errors).mean() + 1e-9
            misses = replace(held, matrix=beside(held.matrix, predicted), target=sizes)
            scale = learn("boosting", {"loss": "gamma", "max_depth": 3, "max_iter": 40}, misses)
            if choice.score == "quantile":
                scaled = errors / scale.predict(misses.matrix)
                low, high = np.quantile(scaled, [(1 - level) / 2, (1 + level) / 2])
    weights = spread * np.array([[1, 1, 1, 0], [0, low, high, 1]])
    model = Stack(sample.width, (point, scale), Linear(weights, centre * np.array([1.0, 1, 1, 0])))
    description = f"{_name(choice)}. {encoded.description}"
    return FittedBand(encoded.encoder, model, description, 1e-9 * spread, -np.inf, np.inf)


def _prepare(
    rows: Columns,
    features: Sequence[str],
    target: Floats,
    clusters: Ints | None,
    choice: ModelChoice,
) -> tuple[Encoded, Sample]:
    if not len(rows):
        raise InputError("No rows are left to fit a model on.")
    units = shuffled_units(len(rows), clusters, choice.seed)
    if choice.name == "linear":
        encoded = encode(rows, features, choice.categories, 200)
    else:
        encoded = encode(rows, features, choice.categories, INDICATORS, (target, units))
    return encoded, Sample(encoded.matrix, target, units, choice.seed)


@functools.cache
def _thread_pools() -> Any:
    import sklearn.ensemble  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextlib.contextmanager
def _fitting(choice: ModelChoice) -> Iterator[None]:
    with _thread_pools().limit(limits=1), params.blamed(choice.params):
        yield
