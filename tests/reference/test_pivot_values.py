"""`postsel pivot` against 50-digit arithmetic."""

import json
from pathlib import Path

import numpy as np
import pytest

CASES = json.loads((Path(__file__).parent / "quasi_affine.json").read_text())


def close_to(expected):
    return pytest.approx(np.array(expected, dtype=float), rel=1e-8, abs=0)


@pytest.mark.parametrize("case", CASES, ids=[case["note"] for case in CASES])
def test_pivot_matches_the_reference(run, case):
    Path("spec.json").write_text(json.dumps(case["spec"]))
    for side in "less", "greater":
        (row,) = run(f"postsel pivot spec.json --null {case['null']} --alternative {side}").rows
        assert float(row["p_value"]) == close_to(case[f"p_{side}"])
    assert float(row["log10_p"]) == close_to(case["log10_p_greater"])
    assert float(row["statistic"]) == close_to(case["statistic"])
    assert [float(row["ci_lower"]), float(row["ci_upper"])] == close_to(case["ci90"])
    assert np.array(json.loads(row["truncation"]), dtype=float) == close_to(case["truncation"])
