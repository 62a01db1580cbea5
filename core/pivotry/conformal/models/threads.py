"""Folds run side by side, each on one thread, so that no result depends on the number of cores."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

_CELLS_WORTH_THREADS = 100_000  # Below this, scikit-learn mostly holds the GIL.

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_lock = threading.Lock()
_blas_limits: list[Any] = []


@functools.cache
def _pools(with_scikit_learn: bool) -> Any:
    from threadpoolctl import ThreadpoolController

    if with_scikit_learn:  # The controller sees only libraries that are already loaded.
        import sklearn.ensemble  # noqa: F401
    return ThreadpoolController()


@contextlib.contextmanager
def single(with_scikit_learn: bool = True) -> Iterator[None]:
    """Hold OpenMP to one thread in this thread, and BLAS in the process until the last fit ends."""
    with _lock:
        pools = _pools(with_scikit_learn)
        _blas_limits.append(pools.select(user_api="blas").limit(limits=1))
        _blas_limits[-1].running = True
        mine = _blas_limits[-1]
    try:
        with pools.select(user_api="openmp").limit(limits=1):
            yield
    finally:
        with _lock:
            mine.running = False
            while _blas_limits and not _blas_limits[-1].running:
                _blas_limits.pop().restore_original_limits()


def each(work: Callable[[_Item], _Result], items: Sequence[_Item], cells: int) -> Iterator[_Result]:
    """The results in order. `cells` is the size of the data that each item works on."""
    if cells < _CELLS_WORTH_THREADS or len(items) == 1:
        yield from map(work, items)
        return
    from joblib import cpu_count

    def alone(item: _Item) -> _Result:
        with single():
            return work(item)

    pool = ThreadPoolExecutor(cpu_count())
    try:
        yield from pool.map(alone, items)
    finally:
        pool.shutdown(cancel_futures=True)
