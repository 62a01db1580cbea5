"""A simulated rate beside the rate that was promised.

Each `study_*.py` here has a title in its docstring and a generator `rates(effort)`. The tests run
it with effort 1; `make validate` runs it with more, and writes the table in docs/validity.md.
"""

import importlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

STANDARD_ERRORS_ALLOWED = 4


@dataclass(frozen=True)
class Rate:
    method: str
    setting: str
    quantity: str
    promise: str  # "=", "≥", "≤", "≠" (a contrast that must fail), or "" (only reported)
    nominal: float
    measured: float
    error: float

    @classmethod
    def of(cls, outcomes, method, setting, quantity, promise, nominal):
        """From one outcome, a flag or a share, for each independent repeat."""
        outcomes = np.asarray(outcomes, dtype=float)
        variance = outcomes.var(ddof=1)
        if np.isin(outcomes, (0, 1)).all():  # No event in a few repeats does not mean no error.
            variance = max(variance, nominal * (1 - nominal))
        error = np.sqrt(variance / len(outcomes))
        return cls(method, setting, quantity, promise, nominal, outcomes.mean(), error)

    @property
    def holds(self):
        excess = self.measured - self.nominal
        margin = STANDARD_ERRORS_ALLOWED * self.error
        return {
            "=": abs(excess) <= margin,
            "≥": excess >= -margin,
            "≤": excess <= margin,
            "≠": abs(excess) > margin,
            "": True,
        }[self.promise]


def study_names():
    return sorted(path.stem for path in Path(__file__).parent.glob("study_*.py"))


def load_study(name):
    return importlib.import_module(f"tests.validity.{name}")
