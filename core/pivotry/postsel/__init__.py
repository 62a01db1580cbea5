"""P-values and intervals that stay valid after the data chose the model."""

from pivotry.postsel.constraints import Bounds, QuasiAffine, stack
from pivotry.postsel.inequalities import solve_quadratic, solve_sqrt
from pivotry.postsel.inference import Inference, infer
from pivotry.postsel.intervals import IntervalSet
from pivotry.postsel.sampling.draws import Sample, Sampler, sample
from pivotry.postsel.sampling.montecarlo import GibbsTest, gibbs_test
from pivotry.postsel.selection.event import Effect, Selection
from pivotry.postsel.selection.lassos import lasso, sqrt_lasso
from pivotry.postsel.selection.reading import regression
from pivotry.postsel.selection.sequential import lar, stepwise
from pivotry.postsel.spec import Spec, load_spec
from pivotry.postsel.truncated import TruncatedNormal, TruncatedT

__all__ = [
    "Bounds",
    "Effect",
    "GibbsTest",
    "Inference",
    "IntervalSet",
    "QuasiAffine",
    "Sample",
    "Sampler",
    "Selection",
    "Spec",
    "TruncatedNormal",
    "TruncatedT",
    "gibbs_test",
    "infer",
    "lar",
    "lasso",
    "load_spec",
    "regression",
    "sample",
    "solve_quadratic",
    "solve_sqrt",
    "sqrt_lasso",
    "stack",
    "stepwise",
]
