"""Prediction intervals and sets with finite-sample coverage."""

from pivotry.conformal.api import calibrate, check, evaluate, online, outliers
from pivotry.conformal.calibration import Calibration, load
from pivotry.conformal.evaluation import Coverage
from pivotry.conformal.gate import Check, Verdict
from pivotry.conformal.outlying import Outliers
from pivotry.conformal.results import ClassSets, Intervals
from pivotry.conformal.settings import Settings

__all__ = [
    "Calibration",
    "Check",
    "ClassSets",
    "Coverage",
    "Intervals",
    "Outliers",
    "Settings",
    "Verdict",
    "calibrate",
    "check",
    "evaluate",
    "load",
    "online",
    "outliers",
]
