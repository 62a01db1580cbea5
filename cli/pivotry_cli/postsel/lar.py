from functools import partial

from pivotry import postsel
from pivotry_cli.postsel.selecting import SelectionOptions, Steps
from pivotry_cli.postsel.spec_options import Sigma


def command(options: SelectionOptions, steps: Steps = None, sigma: Sigma = None) -> None:
    """Add variables by least angle regression, with the spacing and covariance tests.

    Example: `postsel lar sample_data/diabetes.csv --target target --steps 5`

    Row k is variable k in the model of the first k, given the path so far. At step 1, the spacing
    test is the Kac–Rice test that no variable matters.
    """
    plugged = " and plug in the estimated sigma" if sigma is None else ""
    options.run(
        partial(postsel.lar, steps=steps, sigma=sigma),
        more_numbers="p_spacing p_covtest",
        note=f"p_spacing and p_covtest are one-sided{plugged}; p_covtest is asymptotic.",
    )
