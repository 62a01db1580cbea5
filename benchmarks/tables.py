"""Simulated tables and baseline scripts that several benchmarks use."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

BASELINES = Path(__file__).parent / "baselines"
ARROW_COPY = "python", BASELINES / "arrow_copy.py"


def predictions(rows, seed=0, groups=20):
    """An id, a text column, two features, a prediction p and a target y."""
    rng = np.random.default_rng(seed)
    p = rng.normal(100, 30, rows)
    labels = pa.array([f"store {index}" for index in range(groups)])
    return pa.table(
        {
            "id": np.arange(rows),
            "g": labels.take(rng.integers(groups, size=rows)),
            "a": rng.normal(size=rows).round(4),
            "b": rng.random(rows).round(4),
            "p": p,
            "y": (p + rng.normal(0, 5, rows)).round(2),
        }
    )


def save(table, path, quoted=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        parquet.write_table(table, path)
        return path
    options = csv.WriteOptions(quoting_style="needed" if quoted else "none")
    with pa.output_stream(path) as stream:
        csv.write_csv(table, stream, options)
    return path
