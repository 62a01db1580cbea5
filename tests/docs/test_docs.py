import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.reference import commands, reference

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "sample_data/README.md"])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "(?:sh|python)")], ids=lambda page: page.name
)
def test_examples_run_as_written(page, tmp_path, sample_data):
    (tmp_path / "sample_data").symlink_to(sample_data)
    runners = {"sh": ["bash", "-eo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
    for language in dict.fromkeys(re.findall(r"^```(sh|python)$", page.read_text(), re.MULTILINE)):
        script = "".join(blocks(page, language)).replace("8786", free_port())
        words = [*runners[language], script]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_command_reference_is_current():
    assert (ROOT / "docs/commands.md").read_text() == reference(), "Run `make reference`."


def test_every_help_opens_with_an_example(run):
    for name, command in commands():
        assert command.help.split("\n\n")[1].strip().startswith(f"Example: `{name} ")
        result = run(f"{name} -h")
        assert (result.code, "Example:" in result.out) == (0, True)
