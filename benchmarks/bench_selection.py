"""`postsel lasso`, `sqrt-lasso`, `stepwise` and `lar`"""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from lassoinf import LassoInference
from scipy import optimize, stats
from sklearn.linear_model import Lasso

from benchmarks.harness import Row, call, process
from pivotry import postsel

DIABETES = Path(__file__).parent.parent / "sample_data" / "diabetes.csv"
READ_CSV = "import sys, pyarrow.csv as c; c.read_csv(sys.argv[1])"
READ_PARQUET = "import sys, pyarrow.parquet as q; q.ParquetFile(sys.argv[1]).read()"
LAMBDA = 0.12


def problem(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X[:, :30] @ rng.choice([-0.3, 0.3], 30) + rng.normal(size=rows)


def with_lassoinf(X, y):
    X, y, count = (X - X.mean(axis=0)) / X.std(axis=0), y - y.mean(), X.shape[1]
    beta = Lasso(LAMBDA, fit_intercept=False, tol=1e-10).fit(X, y).coef_
    gram, scores, free = X.T @ X, X.T @ y, np.full(count, np.inf)
    penalties = np.full(count, LAMBDA * len(y))
    return LassoInference(
        *(beta, gram @ beta - scores, gram, penalties, -free, free, scores, gram),
        scalar_noise=0,
        level=0.9,
    ).summary_


def with_constraint_matrix(X, y, steps=20):
    """Stepwise p-values and intervals from every row of Γy ≥ 0, formed as R's `fs` forms them."""
    X, y = X - X.mean(axis=0), y - y.mean()
    gamma, used, results = np.empty((2 * steps * X.shape[1], len(y))), 0, []
    for _ in range(steps):
        unit = (X / np.linalg.norm(X, axis=0)).T
        winner = np.abs(unit @ y).argmax()
        best, others = unit[winner] * np.sign(unit[winner] @ y), np.delete(unit, winner, axis=0)
        for block in best - others, best + others, best[None]:
            gamma[used : used + len(block)], used = block, used + len(block)
        results.append(truncated_normal_test(gamma[:used] @ y, gamma[:used] @ best, best @ y))
        X = others.T - np.outer(best, others @ best)
    return results


def truncated_normal_test(slack, slope, z):
    lower, upper = z - 1 / (slope / slack).max(), z - 1 / min((slope / slack).min(), -1e-9)

    def excess(mean, wanted):
        return stats.truncnorm.sf(z - mean, lower - mean, upper - mean) - wanted

    ends = [optimize.brentq(excess, -1e5, 1e5, wanted, 1e-6) for wanted in (0.05, 0.95)]
    return 2 * min(excess(0, 0), -excess(0, 1)), *ends


def saved(X, y, path):
    pq.write_table(pa.table({f"x{j}": column for j, column in enumerate(X.T)} | {"y": y}), path)
    return path


def command_row(command, size, path, target, *options):
    repeats = 1 if path.stat().st_size > 1e8 else 2
    ours = process("postsel", command, path, "--target", target, *options, repeats=repeats)
    reader = READ_CSV if path.suffix == ".csv" else READ_PARQUET
    theirs = process("python", "-c", reader, path, repeats=repeats)
    return Row(f"postsel {command}", size, ours, "reading the file", theirs)


def wide_rows(folder):
    X, y = problem(1000, 2000)
    lasso = partial(postsel.lasso, X, y, lam=LAMBDA, sigma=1)
    stepwise = partial(postsel.stepwise, X, y, sigma=1)
    assert np.allclose([effect.estimate for effect in lasso()], with_lassoinf(X, y).beta_hat, 0.1)
    assert np.allclose(
        [e.p_value for e in stepwise()], np.array(with_constraint_matrix(X, y))[:, 0]
    )
    size, steps = f"1,000 × 2,000, {len(lasso())} selected", "1,000 × 2,000, 20 steps"
    theirs = call(partial(with_lassoinf, X, y), 2)
    yield Row("API: lasso", size, call(lasso, 5), "scikit-learn and lassoinf", theirs)
    theirs = call(partial(with_constraint_matrix, X, y), 2)
    yield Row("API: stepwise", steps, call(stepwise, 5), "the constraint matrix, in NumPy", theirs)
    yield Row("API: lar", steps, call(partial(postsel.lar, X, y, sigma=1)))
    yield Row("API: sqrt-lasso", "1,000 × 2,000", call(partial(postsel.sqrt_lasso, X, y)))
    path = saved(X, y, folder / "wide.parquet")
    yield command_row("stepwise", steps, path, "y", "--sigma", 1)
    yield command_row("sqrt-lasso", "1,000 × 2,000", path, "y")


def rows(folder):
    yield from wide_rows(folder)
    for command in "lasso", "sqrt-lasso", "stepwise", "lar":
        yield command_row(command, "442 × 10", DIABETES, "target")
    for count in 100_000, 1_000_000:
        X, y = problem(count, 50)
        size, path = f"{count:,} × 50", saved(X, y, folder / "tall.parquet")
        yield Row("API: lasso", size, call(partial(postsel.lasso, X, y), 2))
        for command in "lasso", "stepwise":
            yield command_row(command, size, path, "y")
