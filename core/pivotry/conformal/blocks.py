"""Work on many rows a block at a time, so that memory stays flat and the cache stays warm."""

from collections.abc import Iterator


def blocks(rows: int, cells_a_row: int, cells: int = 2**17) -> Iterator[slice]:
    step = max(cells // cells_a_row, 1)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))
