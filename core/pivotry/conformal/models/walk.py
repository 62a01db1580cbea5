"""The compiled walk down a `Trees`."""

import numpy as np
from numpy.typing import NDArray

from pivotry.compiled import compiled
from pivotry.types import Floats

_BLOCK = 128


@compiled
def add_leaves(
    by_column: Floats,
    roots: NDArray[np.uint32],
    left: NDArray[np.uint32],
    columns: NDArray[np.uint32],
    thresholds: Floats,
    leaf_rows: NDArray[np.uint32],
    values: Floats,
    total: Floats,
) -> None:
    """A block of rows descends each tree in step, so no load waits and no branch is guessed."""
    block = np.zeros((len(by_column), _BLOCK))
    nodes = np.empty(_BLOCK, np.uint32)
    for start in range(0, len(total), _BLOCK):
        size = min(_BLOCK, len(total) - start)
        for column in range(len(by_column)):
            for row in range(size):
                block[column, row] = by_column[column, start + row]
        for root in roots:
            for row in range(size):
                nodes[row] = root
            for first in range(0, size, 16):
                moved = True
                while moved:
                    moved = False
                    for row in range(first, min(first + 16, size)):
                        node = nodes[row]
                        nodes[row] = left[node] + (block[columns[node], row] > thresholds[node])
                        moved |= nodes[row] != node
            for output in range(values.shape[1]):
                for row in range(size):
                    total[start + row, output] += values[leaf_rows[nodes[row]], output]
