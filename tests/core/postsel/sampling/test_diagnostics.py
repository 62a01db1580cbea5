import numpy as np
import pytest
from scipy import signal

from pivotry.postsel.sampling.diagnostics import Diagnostics, Thinned, standard_error


def autoregression(sweeps, chains, memory, seed=0):
    noise = np.random.default_rng(seed).normal(size=(sweeps, chains))
    return signal.lfilter([1], [1, -memory], noise, axis=0)


CHAINS = {
    "independent": lambda: autoregression(250, 4, 0),
    "slow": lambda: autoregression(1000, 4, 0.95),
    "antithetic": lambda: autoregression(500, 2, -0.6),
    "odd length": lambda: autoregression(101, 3, 0.5),
    "short": lambda: autoregression(7, 4, 0.3),
    "tied": lambda: autoregression(300, 4, 0.7).round(),
    "apart": lambda: autoregression(200, 4, 0.2) + np.arange(4),
    "unequal spreads": lambda: autoregression(200, 4, 0) * [1, 1, 1, 5],
}
# From arviz.ess and arviz.rhat, version 0.23.4.
ARVIZ = {
    "independent": (989.1113432642171, 1.0015487715926075),
    "slow": (116.0824233297427, 1.0298640709856854),
    "antithetic": (3000.0, 1.0000208126095778),
    "odd length": (49.092685842838684, 1.063837811167335),
    "short": (33.12506980107854, 1.0356872515781845),
    "tied": (246.56955518092963, 1.0169080061482618),
    "apart": (7.51467638506921, 1.5264161191008592),
    "unequal spreads": (769.8901954876011, 1.22165678313784),
}


@pytest.mark.parametrize("name", CHAINS)
def test_ess_and_r_hat_agree_with_arviz(name):
    draws = CHAINS[name]()
    found = Diagnostics.of(np.stack([0 * draws, draws], axis=2))
    assert (found.least_ess, found.worst_r_hat) == pytest.approx(ARVIZ[name], rel=1e-9)
    assert np.isnan([found.ess[0], found.r_hat[0]]).all()


def test_too_few_draws_have_no_diagnostics():
    assert np.isnan(Diagnostics.of(autoregression(3, 4, 0)[..., None]).least_ess)


def test_standard_error_matches_the_formula_for_an_autoregression():
    assert standard_error(autoregression(50_000, 4, 0.9)) == pytest.approx(10 / 200_000**0.5, 0.05)


def test_thinning_ignores_where_blocks_end():
    kept = Thinned(100, most=15)
    for block in np.split(np.arange(100), [3, 4, 50]):
        kept.add(block)
    assert kept.draws.tolist() == list(range(0, 100, 7))
