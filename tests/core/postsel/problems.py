"""Random problems that hold their observation, shared by the tests."""

import numpy as np


def outside_problem(rng, rows=6, dimension=3, df=None):
    """The keys of a spec with `rss` and `df`, then eta and y."""
    df = df or int(rng.choice([1, 2, 5, 30, 400]))
    A, b, y = rng.normal(size=(rows, dimension)), rng.normal(size=rows), rng.normal(size=dimension)
    b *= rng.choice([0, 1, df**-0.5], size=rows)
    rss = rng.chisquare(df)
    u = np.sqrt(rss) * b - A @ y - rng.exponential(size=rows) * rng.choice([0.1, 1, 5])
    return {"A": A, "u": u, "b": b, "rss": rss, "df": df}, rng.normal(size=dimension), y


def embedded(keys, eta, y, rng):
    """The same problem with its residual inside z, after a random rotation."""
    df, dimension = keys["df"], len(y)
    rotation = np.linalg.qr(rng.normal(size=(dimension + df, dimension + df))).Q
    X = rotation[:, :dimension]
    y = X @ y + rotation[:, -1] * np.sqrt(keys["rss"])
    return {"A": keys["A"] @ X.T, "u": keys["u"], "b": keys["b"], "X": X}, X @ eta, y


def with_projector(keys):
    keys = dict(keys)
    X = keys.pop("X")
    return keys | {"P": np.eye(len(X)) - X @ np.linalg.pinv(X)}


def transformed(keys, eta, y, matrix):
    """The problem for matrix·z, which has a covariance."""
    inverse = np.linalg.pinv(matrix)
    keys = keys | {"A": keys["A"] @ inverse, "covariance": matrix @ matrix.T}
    if "X" in keys:
        keys["X"] = matrix @ keys["X"]
    if "P" in keys:
        keys["P"] = matrix @ keys["P"] @ inverse
    return keys, eta @ inverse, matrix @ y
