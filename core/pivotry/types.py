"""Type names that both halves use."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

Progress = Callable[[int, int], None]
"""Called with the work done so far and the total. The library itself never prints."""


def no_progress(done: int, total: int) -> None:
    """The default for every `progress` argument."""
