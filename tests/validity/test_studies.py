import pytest

from tests.validity.rates import load_study, study_names


@pytest.mark.filterwarnings("ignore::pivotry.PivotryWarning")
@pytest.mark.parametrize("name", study_names())
def test_simulated_rates_keep_their_promise(name):
    rates = list(load_study(name).rates(effort=1))
    assert rates
    assert [rate for rate in rates if not rate.holds] == []
