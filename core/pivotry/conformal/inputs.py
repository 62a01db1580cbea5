"""Arguments of the Python API, where a column may be given by name or as an array."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pivotry.columns import Columns
from pivotry.types import Floats


def gather(data: Any, arrays: Mapping[str, Any]) -> Columns:
    """A table, if there is one, and named arrays as more columns."""
    rows = Columns.of({} if data is None else data)
    return rows.with_columns(arrays) if arrays else rows


def resolve(data: Any, roles: Mapping[str, Any]) -> tuple[Columns, dict[str, Any]]:
    """The table, and each role's column name. An array becomes a column named after its role."""
    arrays = {r: value for r, value in roles.items() if not isinstance(value, str | None)}
    return gather(data, arrays), {r: r if r in arrays else value for r, value in roles.items()}


def by_column(matrix: Any) -> Floats:
    """A matrix's columns, each contiguous. Blocks keep the transposition inside the cache."""
    rows = np.asarray(matrix, dtype=np.float64)
    columns = np.empty(rows.shape[::-1])
    for start in range(0, len(rows), 512):
        columns[:, start : start + 512] = rows[start : start + 512].T
    return columns
