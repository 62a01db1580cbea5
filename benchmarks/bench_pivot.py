"""`postsel pivot`"""

import math
from itertools import pairwise

import numpy as np
from scipy import stats

from benchmarks.harness import Row, call, process
from pivotry.postsel import IntervalSet, QuasiAffine, Spec, infer

DIMENSION, DF = 50, 30
LOAD = "import sys, numpy; dict(numpy.load(sys.argv[1]))"


def problem(constraints, directions=1):
    rng = np.random.default_rng(0)
    A, y = rng.normal(size=(constraints, DIMENSION)), rng.normal(size=DIMENSION)
    b, rss = rng.normal(size=constraints), rng.chisquare(DF)
    u = math.sqrt(rss) * b - A @ y - rng.uniform(1, 20, size=constraints)
    eta = rng.normal(size=(directions, DIMENSION))
    return Spec(QuasiAffine(A, u, b, rss=rss, df=DF), y, eta)


def solve_row(a, b, c):
    """The pieces of at + b√(DF + t²) ≤ c: square it, then test between the roots."""
    discriminant = b * b * (c * c + DF * (a * a - b * b))
    halves = [-np.sqrt(discriminant), np.sqrt(discriminant)] if discriminant > 0 else []
    pieces = pairwise([-1e12, *sorted((a * c + half) / (a * a - b * b) for half in halves), 1e12])
    inside = [ends for ends in pieces if a * (t := sum(ends) / 2) + b * np.sqrt(DF + t * t) <= c]
    return IntervalSet(inside)


def row_by_row(region, eta, y):
    """The upper tail, by solving and intersecting one row at a time, as selectinf does."""
    unit, rss = eta / np.linalg.norm(eta), region.residual.rss
    U, alpha = unit @ y, region.A @ unit
    W, gamma = U * U + rss, region.A @ y + region.u - alpha * U
    kept = IntervalSet([(-math.inf, math.inf)])
    for row in zip(alpha * np.sqrt(W), gamma, region.b * np.sqrt(W * DF), strict=True):
        kept &= solve_row(*row)
    tails = stats.t.sf([kept.pieces, np.maximum(kept.pieces, U / math.sqrt(rss / DF))], DF)
    whole, above = (tails[..., 0] - tails[..., 1]).sum(axis=1)
    return above / whole


def p_value_row(constraints):
    spec = problem(constraints)
    region, eta, y = spec.constraints, spec.eta[0], spec.y
    assert math.isclose(region.pivot(eta, y, 0, "greater"), row_by_row(region, eta, y))
    ours = call(lambda: region.pivot(eta, y), 50)
    theirs = call(lambda: row_by_row(region, eta, y), 3 if constraints < 10_000 else 1)
    return Row("API: one p-value", f"{constraints:,} constraints", ours, "row by row", theirs)


def intervals_row(directions):
    spec = problem(2000, directions)
    ours = call(lambda: infer(spec.constraints, spec.eta, spec.y))
    return Row("API: p-values and intervals", f"2,000 constraints, {directions:,} directions", ours)


def command_row(spec, size, path):
    spec.save(path)
    ours = process("postsel", "pivot", path)
    return Row("postsel pivot", size, ours, "loading the file", process("python", "-c", LOAD, path))


def design_spec(observations):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(observations, 20)), rng.normal(size=observations)
    eta = np.linalg.pinv(X)
    A = -np.sign(eta @ y)[:, None] * eta
    return Spec(QuasiAffine(A, b=np.full(20, -1e-9), X=X), y, eta)


def rows(folder):
    yield from map(p_value_row, [200, 2000, 20_000, 200_000])
    yield from map(intervals_row, [10, 100, 1000])
    path = folder / "spec.npz"
    for count in 20, 20_000, 200_000:
        yield command_row(problem(count, 10), f"{count:,} constraints, 10 directions", path)
    for count in 10_000, 100_000:
        yield command_row(design_spec(count), f"X of {count:,} × 20, 20 directions", path)
