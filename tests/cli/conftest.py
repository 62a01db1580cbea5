import subprocess
from pathlib import Path

import numpy as np
import pytest

from pivotry import conformal


@pytest.fixture
def cal(run):
    """y.cal in the scratch folder: the column p, plus or minus 18."""
    rows = {"y": np.arange(1, 20), "p": np.zeros(19)}
    conformal.calibrate(rows, target="y", prediction="p").save("y.cal")
    return Path("y.cal")


@pytest.fixture
def predict(run, cal):
    """Predict for a file with these bytes."""

    def predict(content, *options, name="in.csv"):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return run("conformal predict y.cal -q", name, *options)

    return predict


@pytest.fixture
def shell(run):
    """Run the installed commands in bash, in the scratch folder."""

    def shell(script):
        words = ["bash", "-o", "pipefail", "-c", script]
        return subprocess.run(words, capture_output=True, text=True, timeout=120)

    return shell
