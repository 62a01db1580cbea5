"""A column of categories: groups, classes, patients or series."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pivotry import arrow
from pivotry.types import Ints


def label_key(label: str) -> str:
    """What two labels share when different programs wrote the same value: 1.0 and 1, TRUE and true."""
    if label.endswith(".0") and label[:-2].removeprefix("-").isdigit():
        return label[:-2]
    return label.lower() if label.lower() in ("true", "false") else label


def tidy(text: str) -> str:
    """Text less the differences that nobody can see."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


@dataclass(frozen=True)
class Labels:
    """Each row's position in `values`, which are sorted, or -1 where the cell is empty."""

    codes: Ints
    values: tuple[str, ...]

    @classmethod
    def from_text(cls, cells: pa.Array) -> Self:
        encoded = pc.dictionary_encode(cells)
        spellings = [tidy(cell) for cell in encoded.dictionary.to_pylist()]
        values = tuple({label_key(text): text for text in sorted(spellings) if text}.values())
        as_written = cls(arrow.to_ints(encoded.indices), tuple(spellings))
        return cls(as_written.positions_in(values), values)

    def positions_in(self, known: Sequence[str]) -> Ints:
        """Each row's position among the known labels, or -1 where it is empty or unknown."""
        position = {label_key(label): index for index, label in enumerate(known)}
        found = [position.get(label_key(value), -1) for value in self.values]
        return np.array([*found, -1], dtype=np.intp)[self.codes]
