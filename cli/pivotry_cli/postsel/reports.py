"""What the commands' reports share."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pivotry import InputError
from pivotry.types import Floats
from pivotry_cli.files import is_standard_output, refuse_to_replace


def check_outputs(report: Path | None, extras: Sequence[Path | None], *sources: Path) -> None:
    """Refuse to write over an input, or twice to one place. No `report` means standard output."""
    taken = set()
    for path in report, *filter(None, extras):
        refuse_to_replace(path, *sources)
        place = None if path is None or is_standard_output(path) else path.resolve()
        if place in taken and not (place and place.is_char_device()):
            raise InputError(
                f"Two outputs would go to one place, {path}. Give each its own file, with -o for "
                "the rows."
            )
        taken.add(place)


def law_used(df: float) -> str:
    return "truncated normal" if math.isinf(df) else f"truncated t with {df:,.0f} df"


def numbers_of(rows: Sequence[object], fields: str) -> dict[str, Floats]:
    """The named fields as columns, which keep their type when there are no rows."""
    return {key: np.array([getattr(row, key) for row in rows], float) for key in fields.split()}
