"""P-values and intervals that stay valid after the data chose the model."""

from pivotry.postsel.constraints import Bounds, QuasiAffine, stack
from pivotry.postsel.inequalities import solve_quadratic, solve_sqrt
from pivotry.postsel.inference import Inference, infer
from pivotry.postsel.intervals import IntervalSet
from pivotry.postsel.spec import Spec, load_spec
from pivotry.postsel.truncated import TruncatedNormal, TruncatedT

__all__ = [
    "Bounds",
    "Inference",
    "IntervalSet",
    "QuasiAffine",
    "Spec",
    "TruncatedNormal",
    "TruncatedT",
    "infer",
    "load_spec",
    "solve_quadratic",
    "solve_sqrt",
    "stack",
]
