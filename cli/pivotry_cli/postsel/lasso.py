from functools import partial

from pivotry import postsel
from pivotry_cli.options import Seed
from pivotry_cli.postsel.selecting import Lambda, SelectionOptions
from pivotry_cli.postsel.spec_options import Sigma


def command(
    options: SelectionOptions, lam: Lambda = None, sigma: Sigma = None, seed: Seed = 0
) -> None:
    """Select variables with the lasso, and say which of them are real.

    Example: `postsel lasso sample_data/diabetes.csv --target target`

    Minimises ‖y − Xβ‖²/(2n) + λ‖β‖₁ on standardised columns. Each selected variable gets its
    least-squares coefficient, with a p-value and an interval that allow for the selection.
    """
    options.run(partial(postsel.lasso, lam=lam, sigma=sigma, seed=seed))
