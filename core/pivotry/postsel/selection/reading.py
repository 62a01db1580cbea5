"""From arrays, data frames and tables to a `Design`."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pivotry.errors import InputError, counted, listed, warn
from pivotry.postsel.selection.design import Design
from pivotry.types import Floats, Progress, no_progress

if TYPE_CHECKING:
    from pivotry.columns import Columns

MOST_CATEGORIES = 1000


def regression(
    X: Any,
    y: Any = None,
    *,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    drop_missing: bool = False,
    progress: Progress = no_progress,
) -> Design:
    """Prepare a table once, for any number of selection procedures.

    X is a matrix, data frame, Arrow table or mapping of columns; y is the target's values, or the
    name of its column. A text column becomes one indicator, `column=value`, for each value but the
    first in sorted order. Dates become days.
    """
    if isinstance(X, Design) and y is None:
        return X
    if y is None:
        raise InputError("The target y is needed: its values, or the name of its column.")
    if features is None and not ignore and _is_plain(X, 2) and _is_plain(y, 1) and len(X) == len(y):
        names = [f"x{number}" for number in range(1, X.shape[1] + 1)]

        def block(rows: slice) -> Floats:
            return np.concatenate([X[rows], y[rows, None]], axis=1, dtype=float)

        return Design.of(block, len(X), names, "y", progress)

    from pivotry.columns import Columns  # Arrow is slow to import, and plain arrays do not need it.

    table = Columns.of(X)
    if not isinstance(y, str):
        values, y = y, "y"
        while table.has(y):
            y += "_"
        table = table.with_columns({y: values if hasattr(values, "ndim") else np.asarray(values)})
    kinds = {name: table.kind(name) for name in table.features(features, [y, *ignore])}
    return _from_table(table, y, kinds, drop_missing, progress)


def _is_plain(array: Any, axes: int) -> bool:
    """Whether this is an array of finite numbers. Anything else needs a table's checks."""
    is_numbers = type(array) is np.ndarray and array.ndim == axes and array.dtype.kind in "biuf"
    return is_numbers and bool(np.isfinite(array).all())


def _from_table(
    table: "Columns", target: str, kinds: dict[str, Any], drop_missing: bool, progress: Progress
) -> Design:
    dates = {name: table.dates(name) for name in kinds if kinds[name] == "date"}
    texts = [name for name in kinds if kinds[name] == "text"]
    for name in texts:
        _check_categories(table, name)
    if dates:
        dated = {table.index(name) for name in dates}
        others = [index for index in range(len(table.names)) if index not in dated]
        table = replace(table, table=table.table.select(others)).with_columns(dates)
    numbers = [name for name in kinds if kinds[name] != "text"]
    table = table.complete([target, *numbers], texts, drop_missing)
    names: list[str] = []
    columns: list[NDArray[Any]] = []
    for name in kinds:
        if kinds[name] == "text":
            indicators = _indicators(table, name)
            names += indicators
            columns += indicators.values()
        else:
            names.append(name)
            columns.append(table.numbers(name))
    columns.append(table.numbers(target))

    def block(rows: slice) -> Floats:
        return np.array([column[rows] for column in columns], dtype=float).T

    try:
        return Design.of(block, len(table), names, target, progress)
    except InputError as error:
        raise table.error(str(error)) from None


def _check_categories(table: "Columns", name: str) -> None:
    values = table.labels(name).values
    count = len(values)
    if count > min(MOST_CATEGORIES, max(2, len(table) / 2)):
        raise table.error(
            f"{count:,} different texts in {counted(len(table), 'row')} look like ids, not "
            f"categories (at most half the rows, and {MOST_CATEGORIES:,}). "
            "Leave it out with --ignore.",
            name,
        )
    keys = [unicodedata.normalize("NFKC", value).casefold().rstrip(".") for value in values]
    if alike := [value for value, key in zip(values, keys, strict=True) if keys.count(key) > 1]:
        warn(f"In column {name!r}, {listed(alike)} look alike, but count as different categories.")


def _indicators(table: "Columns", name: str) -> dict[str, NDArray[Any]]:
    labels = table.labels(name)
    if len(labels.values) < 2:
        return {name: labels.codes}  # Constant, and reported with any others.
    return {
        f"{name}={value}": labels.codes == code for code, value in enumerate(labels.values) if code
    }
