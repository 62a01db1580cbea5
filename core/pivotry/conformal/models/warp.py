"""Increasing maps of the target, under which its errors may be more even."""

from dataclasses import dataclass

import numpy as np

from pivotry.conformal.models.parts import Curves
from pivotry.types import Floats

_KNOTS = 200


@dataclass(frozen=True, eq=False)
class Warp:
    """The broken line through (`plain`, `warped`), which is easily undone exactly."""

    name: str
    plain: Floats
    warped: Floats

    def apply(self, values: Floats) -> Floats:
        return np.interp(values, self.plain, self.warped)

    def undo(self, values: Floats) -> Floats:
        return np.interp(values, self.warped, self.plain)

    def inverse(self, columns: int) -> Curves:
        return Curves.of([self.warped] * columns, [self.plain] * columns)

    def log_slope(self, values: Floats) -> float:
        """The mean log Jacobian, which makes likelihoods under different warps comparable."""
        piece = np.searchsorted(self.plain[1:-1], values)
        return float(np.log(np.diff(self.warped) / np.diff(self.plain))[piece].mean())


def warps(target: Floats, zero: float) -> list[Warp]:
    """No change, the square root and the log, for a standardised target that was 0 at `zero`.

    A target that comes near or below zero is shifted first.
    """
    low, high, mean = target.min(), target.max(), target.mean()
    ends = np.array([low - (high - low), 0, high + (high - low)])
    found = [Warp("", ends, ends)]
    origin = zero if low - zero > 0.02 * (mean - zero) else low - 0.25 * (mean - low)
    if low - origin > 10 * (high - low):  # Over so short a stretch every warp is straight.
        return found
    for name, forward, back in ("square root", np.sqrt, np.square), ("log", np.log, np.exp):
        grid = np.linspace(forward((low - origin) / 4), forward(ends[-1] - origin), _KNOTS)
        warped = forward(target - origin)
        found.append(Warp(name, back(grid) + origin, (grid - warped.mean()) / warped.std()))
    return found
