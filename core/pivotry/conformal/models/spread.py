"""How far the target strays from a prediction, learnt from out-of-fold residuals.

These models read the features followed by the prediction.
"""

from dataclasses import replace

import numpy as np

from pivotry.conformal.models import blend
from pivotry.conformal.models.growing import Ranks, frozen_forest, verified
from pivotry.conformal.models.learners import learn
from pivotry.conformal.models.parts import Model, Product, beside, chained, constant, linear
from pivotry.conformal.models.sample import CrossFit, Sample, Tick, coarse
from pivotry.conformal.models.warp import Warp
from pivotry.types import Floats, Ints

NEGLIGIBLE = 1e-9  # An error, in standard deviations of the target, that is only rounding.
_FEWEST_FOR_A_SCALE = 30
_TREES = 40
_ROWS_A_TREE = 10_000
OFFSET = 0.4


def residuals(centre: CrossFit) -> Sample:
    errors = centre.held.target - centre.predicted
    errors[np.abs(errors) < NEGLIGIBLE] = 0
    # Predictions that are equal but for rounding must not be told apart.
    matrix = beside(centre.held.matrix, centre.predicted.round(9))
    return replace(centre.held, matrix=matrix, target=errors)


def fit_scale(errors: Sample, tick: Tick) -> CrossFit:
    """E|error|, as a power of a blended fit to the logs. Power 0, one scale for all, can win."""
    typical = float(np.abs(errors.target).mean())
    if len(errors) < _FEWEST_FOR_A_SCALE or not typical:
        size = np.array([typical or NEGLIGIBLE])
        return CrossFit(constant(errors.width, size), errors, np.full((len(errors), 1), size))
    logs = np.log(np.abs(errors.target) / typical + OFFSET)
    ends = np.array([-50.0, 50.0])
    unchanged = [Warp("", ends, ends)]
    fit = blend.blended(
        replace(errors, target=logs), unchanged, blend.for_scale(len(errors)), tick
    ).fit
    held = errors.held_out()
    powers = np.arange(31) / 10
    centred = fit.predicted - fit.predicted.mean()
    factors = ((np.abs(held.target) + 0.05 * typical) * np.exp(-powers * centred)).mean(axis=0)
    best = np.argmax(factors <= factors.min() * (1 + 1e-9))  # The likeliest, for Laplace errors.
    head = linear([[powers[best]]], np.log(factors[best]) - powers[best] * fit.predicted.mean())
    return CrossFit(chained(fit.model, head, "exp"), held, np.exp(head.predict(fit.predicted)))


def neighbours_scale(errors: Sample, params: dict[str, object]) -> Model:
    """The mean |error| of the nearest rows."""
    sizes = np.abs(errors.target)
    sizes += 0.05 * sizes.mean()
    count = int(np.clip(2 * len(errors) ** 0.5, 1, 100))
    settings = {**params, "n_neighbors": count, "weights": "uniform"}
    return learn("knn", settings, replace(errors, matrix=errors.matrix[:, :-1], target=sizes))


def fit_quantiles(errors: Sample, level: float, tick: Tick) -> Model:
    """The two quantiles of the error that leave `level` between them: a scale times a shape."""
    scale = fit_scale(errors, tick)
    scaled = replace(scale.held, target=scale.held.target / scale.predicted)
    return Product(_quantile_forest(scaled, (1 - level) / 2), scale.model)


def _quantile_forest(sample: Sample, tail: float) -> Model:
    """The mean of each tree's quantiles in a row's leaf. Each tree has half of the rows."""
    from sklearn.tree import DecisionTreeRegressor

    values, probabilities = sample.target[:, 0], np.array([tail, 1 - tail])
    size = min(len(sample) // 2, _ROWS_A_TREE)
    leaf = int(max(LEAF * (2 * size) ** (1 / 3), 40) * max(0.05 / tail, 1))
    if size < 2 * leaf:
        everywhere = np.zeros(len(sample), np.intp)
        return constant(sample.width, _leaf_quantiles(everywhere, values, probabilities, 1)[0])
    tamed = np.clip(values, *np.quantile(values, [0.01, 0.99]))
    size_and_sign = coarse(np.column_stack([np.abs(tamed), tamed / 2]))
    ranks, rng = Ranks.of(sample.matrix, 255), np.random.default_rng(sample.seed)
    trees, quantiles = [], []
    for _ in range(_TREES):
        rows = rng.choice(len(sample), size, replace=False)
        codes = ranks.codes[rows]
        grower = DecisionTreeRegressor(
            min_samples_leaf=leaf, max_features=0.4, random_state=rng.integers(2**31)
        ).fit(codes, size_and_sign[rows])
        trees.append(grower.tree_)
        nodes = grower.tree_.node_count
        quantiles.append(_leaf_quantiles(grower.apply(codes), values[rows], probabilities, nodes))
    last = frozen_forest(trees[-1:], [trees[-1].value[:, :, 0]], ranks)
    verified(last, sample.matrix, grower, ranks.codes)
    return frozen_forest(trees, quantiles, ranks)


LEAF = 6


def _leaf_quantiles(leaves: Ints, values: Floats, probabilities: Floats, nodes: int) -> Floats:
    """Rank p(n + 1) of a leaf's n values, which a new value falls below with probability p."""
    ordered = values[np.lexsort((values, leaves))]
    counts = np.bincount(leaves, minlength=nodes)[:, None]
    rank = np.clip(probabilities * (counts + 1) - 1, 0, np.maximum(counts - 1, 0))
    return np.interp(counts.cumsum(axis=0) - counts + rank, np.arange(len(values)), ordered)
