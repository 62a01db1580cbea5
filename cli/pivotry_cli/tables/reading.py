"""Any input table, as a stream of `Columns`."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Protocol

import numpy as np
import pyarrow as pa
import typer

from pivotry import InputError
from pivotry.columns import Columns
from pivotry.notation import Notation
from pivotry.types import Progress, no_progress
from pivotry_cli.files import display_name, seekable
from pivotry_cli.tables.csv_source import CsvSource

_TOTAL = re.compile(r"\s*(grand )?(totals?|sum):?\s*", re.IGNORECASE)


class Source(Protocol):
    schema: pa.Schema
    rows_hint: int
    """The number of rows, or 0 if only reading them would tell."""

    def batches(self, indices: Sequence[int]) -> Iterator[pa.Table]: ...


@dataclass(frozen=True)
class Table:
    name: str
    source: Source
    notation: Notation
    separator: str = ","

    @property
    def header(self) -> Columns:
        """The columns, with no rows."""
        no_rows = pa.Table.from_batches([], self.source.schema)
        return Columns(no_rows, self.name, self.notation)

    def _indices(self, only: Iterable[str] | None) -> list[int]:
        if only is None:
            return list(range(len(self.source.schema)))
        return sorted(set(map(self.header.index, only)))

    def batches(
        self, only: Iterable[str] | None = None, progress: Progress = no_progress
    ) -> Iterator[Columns]:
        """The rows in order, with all columns or `only` some. An empty table gives one empty batch."""
        indices, done = self._indices(only), 0
        for batch in self.source.batches(indices):
            if len(batch):
                yield Columns(batch, self.name, self.notation, done)
                done += len(batch)
                progress(done, self.source.rows_hint)
        if not done:
            yield Columns(self.header.table.select(indices), self.name, self.notation)

    def read(self, only: Iterable[str] | None = None) -> Columns:
        """All rows at once, as data to learn from."""
        kept, parts = self._indices(only), []
        for batch in self.batches(None if isinstance(self.source, CsvSource) else only):
            parts.append(
                batch.table.select(kept) if isinstance(self.source, CsvSource) else batch.table
            )
        rows = Columns(pa.concat_tables(parts), self.name, self.notation)
        if len(rows) > 2 and isinstance(self.source, CsvSource):
            _refuse_totals(rows, [column[-1].as_py() for column in batch.table.columns])
        return rows


def _refuse_totals(rows: Columns, last_cells: list[str]) -> None:
    if any(map(_TOTAL.fullmatch, last_cells)):
        for name in rows.features(None, ignore=[]):
            values, _ = rows.notation.parse(rows.table.column(rows.index(name)).combine_chunks())
            if values[-1] and np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-3, atol=0):
                raise rows.error("this is a row of totals. Delete it.", row=len(rows) - 1)


@dataclass(frozen=True)
class Reading:
    """The options for reading tables."""

    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The text encoding of a CSV file, if it is not UTF-8."),
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None,
        typer.Option(help="The decimal mark. Once stated, thousands marks are read too."),
    ] = None

    @contextmanager
    def open(self, path: Path, wanted: Iterable[str] = ()) -> Iterator[Table]:
        """The table at `path`. The `wanted` columns must be in it, and show where its header is."""
        wanted = list(wanted)
        with seekable(path) as file:
            table = self._table(file, display_name(path), wanted)
            header = table.header
            for name in wanted:
                header.index(name)
            yield table

    def notation(self, found: str | None = ".") -> Notation:
        return Notation(self.decimal or found, stated=self.decimal is not None)

    def _table(self, file: Path, name: str, wanted: list[str]) -> Table:
        from pivotry_cli.tables import parquet_source as parquet

        if file.is_dir():
            return Table(name, parquet.FolderSource(file), self.notation())
        if parquet.is_parquet(file):
            return Table(name, parquet.ParquetSource(file, name), self.notation())
        source = CsvSource(file, name, wanted, self._codec())
        return Table(name, source, self.notation(source.layout.decimal), source.layout.separator)

    def _codec(self) -> str | None:
        if self.encoding is None:
            return None
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise InputError(f"--encoding {self.encoding}: no such encoding. Try cp1252.") from None
        return codecs.lookup(self.encoding).name.removesuffix("-sig")
