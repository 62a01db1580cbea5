"""Print each benchmark, or those named, as a Markdown table: `python -m benchmarks [NAME...]`."""

import importlib
import sys
import tempfile
from pathlib import Path


def _cost(cost):
    if cost is None:
        return ""
    unit, per_second = next(
        pair
        for pair in (("s", 1), ("ms", 1e3), ("µs", 1e6))
        if cost.seconds * pair[1] >= 1 or pair[1] == 1e6
    )
    time = f"{float(f'{cost.seconds * per_second:.3g}'):g} {unit}"
    return time if cost.megabytes is None else f"{time}, {cost.megabytes:,.0f} MB"


def _ratio(value):
    return f"{value:,.0f}×" if value >= 100 else f"{value:.1f}×" if value >= 1 else f"{value:.2f}×"


def _print_table(name):
    module = importlib.import_module(f"benchmarks.bench_{name}")
    print(f"\n## {module.__doc__.splitlines()[0].rstrip('.')}\n")
    print(
        "| Job | Size | pivotry | Baseline | Its cost | Speed ratio | Note |\n" + "|---" * 7 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for row in module.rows(Path(folder)):
            ratio = _ratio(row.theirs.seconds / row.ours.seconds) if row.theirs else ""
            cells = (
                row.job,
                row.size,
                _cost(row.ours),
                row.baseline,
                _cost(row.theirs),
                ratio,
                row.note,
            )
            print("| " + " | ".join(cells) + " |", flush=True)


every_name = sorted(path.stem[6:] for path in Path(__file__).parent.glob("bench_*.py"))
for name in sys.argv[1:] or every_name:
    _print_table(name)
