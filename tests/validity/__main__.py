"""Run every study at length, and write the table: `python -m tests.validity FILE`."""

import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from tests.validity.rates import STANDARD_ERRORS_ALLOWED, load_study, study_names

EFFORT = 10
INTRODUCTION = f"""# Measured coverage and error rates

`make validate` writes this page from the seeded simulations in `tests/validity/`, and fails if a
rate breaks its promise by more than {STANDARD_ERRORS_ALLOWED} standard errors.
`make test` runs the same studies with fewer repeats.

A promise marked ≠ is a contrast: a simpler method, or a broken assumption, that is shown to fail.
A row with no sign is only reported.
"""


def section(name):
    study = load_study(name)
    with warnings.catch_warnings(action="ignore"):
        rates = list(study.rates(EFFORT))
    lines = [
        f"\n## {study.__doc__.splitlines()[0].rstrip('.')}\n",
        "| Method | Setting | Rate | Promise | Measured | Standard error |\n" + "|---" * 6 + "|",
    ]
    for rate in rates:
        promise = f"{rate.promise} {rate.nominal:.2%}" if rate.promise else ""
        cells = rate.method, rate.setting, rate.quantity, promise
        lines.append(f"| {' | '.join(cells)} | {rate.measured:.2%} | {rate.error:.2%} |")
    return "\n".join(lines) + "\n", [rate for rate in rates if not rate.holds]


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        texts, broken = zip(*pool.map(section, study_names()), strict=True)
    Path(sys.argv[1]).write_text(INTRODUCTION + "".join(texts))
    sys.exit("\n".join(str(rate) for rates in broken for rate in rates) or 0)
