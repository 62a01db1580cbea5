"""Scores for classes: LAC, APS and RAPS."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pivotry.columns import Columns
from pivotry.conformal.results import ClassSets
from pivotry.conformal.storage import stored
from pivotry.errors import listed
from pivotry.labels import Labels
from pivotry.types import Floats, Ints

CLASS_SCORES = ("lac", "aps", "raps")
RAPS_PENALTY, RAPS_FREE_RANKS = 0.01, 2
_CELLS_IN_CACHE = 2**15


@stored("class score")
@dataclass(frozen=True)
class ClassScore:
    """LAC (Sadinle, Lei, Wasserman 2019) is 1 − p.

    APS (Romano, Sesia, Candès 2020) is the mass of the strictly likelier classes + u·p, with u
    uniform given a `seed`, and else 0. RAPS (Angelopoulos et al. 2021) adds `penalty` for each rank
    past `free_ranks`. With `closed`, a label outside `classes` is an error, and otherwise it
    scores above every class, so that the threshold allows for such misses.
    """

    name: str
    classes: tuple[str, ...]
    closed: bool
    per_class: bool = False
    seed: int | None = None
    penalty: float = 0.0
    free_ranks: int = RAPS_FREE_RANKS

    @property
    def description(self) -> str:
        how = ("" if self.seed is None else ", randomised") + (", per class" * self.per_class)
        return f"{self.name.upper()}{how}, on the classes {listed(self.classes)}."

    def outcomes(self, rows: Columns, target: str) -> Labels:
        labels = rows.labels(target)
        positions = labels.positions_in(self.classes)
        if self.closed and (positions < 0).any():
            row = int(positions.argmin())
            label = labels.values[labels.codes[row]]
            problem = f"the label {label!r} has no probability column."
            raise rows.error(f"{problem} The classes are {listed(self.classes)}.", target, row)
        return Labels.of(positions, self.classes)

    def view(self, model: Any, rows: Columns, stream: int) -> Floats:
        """The score that each class would have, were it the outcome."""
        probabilities: Floats = model.probabilities(rows)
        if self.name == "lac":
            return 1 - probabilities
        scores, positions = np.empty(probabilities.shape), rows.positions + rows.rows_before
        step = max(_CELLS_IN_CACHE // len(self.classes), 1)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            block = np.ascontiguousarray(probabilities[part])
            scores[part] = self._mass_above(block)
            if self.seed is not None:
                scores[part] += _uniforms(block, positions[part], [self.seed, stream]) * block
        return scores

    def _mass_above(self, probabilities: Floats) -> Floats:
        count = probabilities.shape[1]
        order = np.argsort(-probabilities, axis=1)
        order += np.arange(0, probabilities.size, count)[:, None]
        ranked = probabilities.ravel()[order]
        above = np.zeros(ranked.shape)
        np.cumsum(ranked[:, :-1], axis=1, out=above[:, 1:])
        if self.penalty:
            above += self.penalty * np.maximum(np.arange(1, count + 1) - self.free_ranks, 0)
        if (tied := ranked[:, 1:] == ranked[:, :-1]).any():  # Tied classes share the first's score.
            above[:, 1:][tied] = 0
            np.maximum.accumulate(above, axis=1, out=above)
        above[np.isnan(ranked[:, -1])] = np.nan
        scores = np.empty(ranked.shape)
        scores.ravel()[order] = above
        return scores

    @property
    def _unknown_score(self) -> float:
        return 3 + self.penalty * len(self.classes)

    def sides(self, view: Floats, outcomes: Labels) -> list[tuple[Ints, Floats]]:
        codes, everyone = outcomes.codes, np.arange(len(view))
        scores = np.where(codes < 0, self._unknown_score, view[everyone, codes])
        if not self.per_class:
            return [(everyone, scores)]
        members = [np.flatnonzero(codes == index) for index in range(len(self.classes))]
        return [(rows, scores[rows]) for rows in members]

    def side_level(self, level: Fraction) -> Fraction:
        return level

    def invert(self, view: Floats, thresholds: Sequence[Floats], level: Fraction) -> ClassSets:
        limits = np.column_stack(thresholds)
        missing = np.isnan(view.sum(axis=1)) | np.isnan(limits).any(axis=1)
        members = view <= limits
        members[missing] = False
        unbounded = (limits >= self._unknown_score).any(axis=1) & ~missing
        return ClassSets(level, self.classes, members, missing, unbounded)


def _mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The SplitMix64 finaliser."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _uniforms(probabilities: Floats, positions: Ints, seeds: list[int]) -> Floats:
    """A random number for each row, from its position and content, whatever batch it came in.

    By position alone, rows that are sent one at a time would all get the same number.
    """
    key = np.random.SeedSequence(seeds).generate_state(1, np.uint64)
    content = _mix((probabilities * 1e6).round().view(np.uint64)).sum(axis=1, dtype=np.uint64)
    bits = _mix(_mix(positions.astype(np.uint64) + key) ^ content)
    return (bits >> np.uint64(11)).astype(np.float64)[:, None] / 2**53
