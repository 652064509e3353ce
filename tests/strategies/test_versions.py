"""The table of versions in the docs is the table of what the tests run."""

import json
import sys
from pathlib import Path

import pytest

from tests.harness import tools
from tests.harness.checkout import ROOT
from tests.harness.stacks import stack_bin

INSTALLED = """
import json, pathlib, platform, sysconfig
site = pathlib.Path(sysconfig.get_path("purelib"))
found = (each.stem.lower().split("-")[:2] for each in site.glob("*.dist-info"))
print(json.dumps(dict(found, python=platform.python_version())))
"""


def documented(target):
    section = (ROOT / "docs/strategies/README.md").read_text().partition("## Versions")[2]
    head, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if "|" in line
    )
    [row] = (row for row in rows if row[-1] == f"`make {target}`")
    return {name.lower().replace("-", "_"): cell for name, cell in zip(head[:-2], row, strict=False) if cell}


@pytest.mark.training
@pytest.mark.parametrize("stack", [None, "tf215", "t2t"])
def test_the_documented_versions_are_installed(stack):
    folder = stack_bin(stack) if stack else Path(sys.executable).parent
    installed = json.loads(tools.run(folder / "python", "-c", INSTALLED).stdout)
    installed.setdefault("tensorflow", installed.get("tensorflow_cpu"))
    expected = documented(f"stack-{stack}" if stack else "setup")
    python = expected.pop("python")
    assert python.endswith("+") or installed["python"].startswith(f"{python}.")
    assert {name: installed.get(name) for name in expected} == expected
