"""The one way that inner loops are compiled. Importing this loads numba, which takes a while."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """Compile on first use, release the GIL, and divide by zero as NumPy does."""
    try:
        kernel = numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # Neither the install nor the home folder can be written to.
        kernel = numba.njit(function, nogil=True, error_model="numpy")
    return cast(_Function, kernel)
