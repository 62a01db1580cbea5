"""Ridge regression on a broken line in each column, with the penalty chosen out of fold."""

from dataclasses import dataclass

import numpy as np

from pivotry.conformal.models.parts import Curves, Model, chained, linear
from pivotry.conformal.models.sample import CrossFit, Sample
from pivotry.types import Floats

_PENALTIES = 10.0 ** np.array([-7, -5, -3, *np.arange(-2, 5, 0.5)])
_KNOTS = np.array([0, 0.02, *np.arange(1, 6) / 6, 0.98, 1])
_MOST_CELLS = 10_000_000
_MOST_BENT_COLUMNS = 60
_BEND = 0.25  # The expected size of a bend, against 0.5 for a slope and 1 for an indicator.
_OVERHANG = 0.25  # How far past the fitting rows a line goes on, as a share of their range.


@dataclass(frozen=True, eq=False)
class _Basis:
    """Some broken lines in one column: `shapes` has their heights at the `knots`."""

    knots: Floats
    shapes: Floats

    def at(self, column: Floats) -> Floats:
        return np.array([np.interp(column, self.knots, shape) for shape in self.shapes])


def _basis(column: Floats, bent: bool) -> _Basis:
    ordered = np.sort(column)
    low, high = ordered[0], ordered[-1]
    if not ((ordered > low) & (ordered < high)).any():
        ends = np.unique([low, high])
        return _Basis(ends, np.arange(len(ends))[None, :] * 1.0)
    knots = np.unique(ordered[(_KNOTS * (len(column) - 1)).astype(int)] if bent else [low, high])
    shapes = (knots - low)[None, :] / (2 * column.std())
    if len(knots) > 2:
        ranks = np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")
        ramps = np.triu(np.ones((len(knots) - 1, len(knots))), 1)
        shapes = np.vstack([shapes, 0.85 * ranks / len(column), _BEND * ramps])
    return _Basis(_extended(knots[None, :])[0], _extended(shapes))


def _extended(lines: Floats) -> Floats:
    rise = _OVERHANG * (lines[:, -1:] - lines[:, :1])
    return np.hstack([lines[:, :1] - rise, lines, lines[:, -1:] + rise])


def additive(sample: Sample, bent: bool) -> list[CrossFit]:
    """One fit for each column of the target. Without `bent` every line is straight."""
    bent = bent and sum(len(np.unique(x[:500])) > 2 for x in sample.matrix.T) <= _MOST_BENT_COLUMNS
    bases = [_basis(column[:50_000], bent) for column in sample.matrix.T]
    sizes = [len(basis.shapes) for basis in bases]
    most_rows = max(_MOST_CELLS // sum(sizes), 30 * sum(sizes))
    part = sample if len(sample) <= most_rows else sample.first_units(most_rows)
    design = np.concatenate([basis.at(x) for basis, x in zip(bases, part.matrix.T, strict=True)]).T
    held, fits = sample.held_out(), []
    for weights, intercept, predicted in _ridge(design, part):
        pieces = np.split(weights, np.cumsum(sizes)[:-1])
        heights = [piece @ basis.shapes for piece, basis in zip(pieces, bases, strict=True)]
        curves = Curves.of([basis.knots for basis in bases], heights)
        model: Model = chained(curves, linear(np.ones((sample.width, 1)), intercept))
        # With rows to spare, a row's own weight in the fit is too small to matter.
        honest = predicted[:, None] if part is sample else model.predict(held.matrix)
        fits.append(CrossFit(model, held, honest))
    return fits


def _ridge(design: Floats, sample: Sample) -> list[tuple[Floats, float, Floats]]:
    """For each target, the folds' mean weights and intercept, and the out-of-fold predictions."""
    centre = design.mean(axis=0)
    design = design - centre
    rotation = None
    if design.shape[1] > len(design):  # The penalty is the same in any orthonormal basis.
        rotation = np.linalg.qr(design.T)[0]
        design = design @ rotation
    gram, folds = design.T @ design, sample.folds()
    weights, intercepts, predicted, truth = [], [], [], []
    for fitting, held in folds:
        inside = np.bincount(fitting, minlength=len(design)) > 0
        mean, offset = inside @ design / len(fitting), sample.target[fitting].mean(axis=0)
        outside = design[~inside]
        values, axes = np.linalg.eigh(
            gram - outside.T @ outside - len(fitting) * np.outer(mean, mean)
        )
        moments = ((sample.target - offset) * inside[:, None]).T @ design @ axes
        shrunk = moments[:, None, :] / (np.maximum(values, 0) + _PENALTIES[:, None])
        weights.append(shrunk @ axes.T)  # Target × penalty × column.
        intercepts.append(offset[:, None] - weights[-1] @ mean)
        predicted.append(weights[-1] @ design[held].T + intercepts[-1][..., None])
        truth.append(sample.target[held].T)
    every = np.concatenate(predicted, axis=2)
    losses = ((every - np.concatenate(truth, axis=1)[:, None, :]) ** 2).sum(axis=2)
    # Of penalties that tie but for rounding, take the largest.
    nearly_best = losses <= losses.min(axis=1, keepdims=True) * (1 + 1e-6)
    fits = []
    for target, ties in enumerate(nearly_best):
        best = np.flatnonzero(ties)[-1]
        found = np.mean([each[target, best] for each in weights], axis=0)
        found = found if rotation is None else rotation @ found
        intercept = np.mean([each[target, best] for each in intercepts]) - centre @ found
        fits.append((found, float(intercept), every[target, best]))
    return fits
