"""Fitting the default model, and predicting with it"""

import numpy as np
import pandas as pd
from mapie.regression import CrossConformalizedQuantileRegressor

from benchmarks.harness import Row, call, process
from benchmarks.quality import peers
from benchmarks.quality.tables import TABLES
from pivotry import conformal

CROSS_CQR = "MAPIE five-fold cross-CQR"
PEER_SCRIPT = """
import sys
import pandas as pd
from mapie.regression import CrossConformalizedQuantileRegressor
from sklearn.ensemble import HistGradientBoostingRegressor

x = pd.read_csv(sys.argv[1])
y = x.pop("y")
for name in x.select_dtypes(exclude="number"):
    x[name] = x[name].astype("category").cat.codes
model = HistGradientBoostingRegressor(loss="quantile")
CrossConformalizedQuantileRegressor(model, 0.9).fit_conformalize(x, y)
"""


def simulated(rows):
    rng = np.random.default_rng(0)
    x, shop = rng.normal(size=(8, rows)).round(4), rng.integers(200, size=rows)
    y = x[0] * x[1] + np.sin(3 * x[2]) + shop % 7 / 3 + np.exp(x[3] / 2) * rng.normal(size=rows)
    frame = pd.DataFrame({f"x{index}": column for index, column in enumerate(x)})
    return frame.assign(shop=np.char.add("shop ", shop.astype(str)), y=y.round(4))


def through_the_api(name):
    features, target = next(table for table in TABLES if table.name == name).load()
    x, categorical, _ = peers.encode(features)
    made, size = [], f"{name}: {len(target):,} × {features.shape[1]}"
    theirs = CrossConformalizedQuantileRegressor(peers.boosting(categorical, loss="quantile"), 0.9)
    ours = call(lambda: made.append(conformal.calibrate(features, target=target)), repeats=2)
    fitting = call(lambda: theirs.fit_conformalize(x, target), repeats=1)
    yield Row("`calibrate`, API", size, ours, CROSS_CQR, fitting)
    new = features.iloc[:500]
    ours = call(lambda: made[0].predict(new))
    predicting = call(lambda: theirs.predict_interval(x[:500]), repeats=1)
    yield Row("`predict`, API", f"{name}: 500 new rows", ours, CROSS_CQR, predicting)


def through_the_shell(folder, count):
    table, file, size = folder / "table.csv", folder / "model.cal", f"{count:,} × 9"
    simulated(count).to_csv(table, index=False)
    repeats = 2 if count < 100_000 else 1
    ours = process("conformal", "calibrate", table, "--target", "y", "-o", file, repeats=repeats)
    note = f"file of {file.stat().st_size / 1000:,.0f} kB"
    if count > 100_000:  # The peer would take minutes.
        yield Row("`conformal calibrate`", size, ours, note=note)
    else:
        theirs = process("python", "-c", PEER_SCRIPT, table, repeats=repeats)
        yield Row("`conformal calibrate`", size, ours, CROSS_CQR, theirs, note)
    ours = process("conformal", "predict", file, table, "-o", folder / "out.csv", repeats=repeats)
    yield Row("`conformal predict`", size, ours, note=f"{count / ours.seconds:,.0f} rows a second")


def rows(folder):
    for name in "Boston", "ames", "diamonds":
        yield from through_the_api(name)
    for count in 1000, 100_000, 1_000_000:
        yield from through_the_shell(folder, count)
