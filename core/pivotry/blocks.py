"""Sharing out work: in blocks, so that memory stays flat and the cache warm, and among cores."""

import os
from collections.abc import Iterator

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def blocks(rows: int, cells_a_row: int, cells: int = 2**17) -> Iterator[slice]:
    """Slices of the rows, with about this many `cells` in each."""
    step = max(cells // cells_a_row, 1)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))
