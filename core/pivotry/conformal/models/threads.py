"""Folds run side by side, each on one thread, so that no result depends on the number of cores."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pivotry.blocks import CORES

_CELLS_WORTH_THREADS = 100_000  # Below this, scikit-learn mostly holds the GIL.

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_lock = threading.Lock()
_blas_limits = contextlib.ExitStack()
_fits_running = 0


@functools.cache
def _pools(with_scikit_learn: bool) -> Any:
    from threadpoolctl import ThreadpoolController

    if with_scikit_learn:  # The controller sees only libraries that are already loaded.
        import sklearn.ensemble  # noqa: F401
    return ThreadpoolController()


@contextlib.contextmanager
def single(with_scikit_learn: bool = True) -> Iterator[None]:
    """Hold OpenMP to one thread in this thread, and BLAS in the process until the last fit ends."""
    global _fits_running
    with _lock:
        pools = _pools(with_scikit_learn)
        _blas_limits.enter_context(pools.select(user_api="blas").limit(limits=1))
        _fits_running += 1
    try:
        with pools.select(user_api="openmp").limit(limits=1):
            yield
    finally:
        with _lock:
            _fits_running -= 1
            if not _fits_running:
                _blas_limits.close()


def each(work: Callable[[_Item], _Result], items: Sequence[_Item], cells: int) -> Iterator[_Result]:
    """The results in order. `cells` is the size of the data that each item works on."""
    if cells < _CELLS_WORTH_THREADS or len(items) == 1:
        yield from map(work, items)
        return

    def alone(item: _Item) -> _Result:
        with single():
            return work(item)

    pool = ThreadPoolExecutor(CORES)
    try:
        yield from pool.map(alone, items)
    finally:
        pool.shutdown(cancel_futures=True)
