"""The one rank rule, in exact arithmetic."""

import math
from fractions import Fraction


def rank(n: int, level: Fraction) -> int:
    """k = ⌈(n + 1)·level⌉. The k-th smallest of n scores is the threshold, and +∞ if k > n."""
    return math.ceil((n + 1) * level)


def fewest_scores(level: Fraction) -> int:
    """The least n with a finite threshold."""
    return math.ceil(level / (1 - level))


def mass_needed(total: float, level: Fraction) -> float:
    """The weighted rank: level × total, less rounding, so that equal weights give `rank`."""
    return total * (float(level) * (1 - 1e-13))
