"""The GitHub Actions workflows, as far as they can be checked without GitHub."""

import re

import pytest
import yaml

import disttrain
from tests.harness import checkers, tools
from tests.harness.checkout import ROOT

WORKFLOWS = ROOT / ".github/workflows"


def test_actionlint_accepts_the_workflows():
    assert checkers.check_workflows(WORKFLOWS / "test.yaml", WORKFLOWS / "release.yaml") == ""
    assert {each.name for each in WORKFLOWS.iterdir()} == {"test.yaml", "release.yaml"}


def test_actionlint_reads_expressions_and_scripts(tmp_path):
    steps = [{"run": "echo ${{ github.tga }}"}, {"run": "rm $FOLDER/*"}]
    wrong = {"on": "push", "jobs": {"wrong": {"runs-on": "ubuntu-24.04", "steps": steps}}}
    (tmp_path / "wrong.yaml").write_text(yaml.safe_dump(wrong))

    complaints = checkers.check_workflows(tmp_path / "wrong.yaml")

    assert '"tga" is not defined' in complaints
    assert re.search(r"shellcheck.*SC2086", complaints)


@pytest.mark.parametrize(
    ("tag", "registry", "complaint"),
    [
        (f"v{disttrain.__version__}", "example.com/team", None),
        ("v99.0.0", "example.com/team", f"tag v{disttrain.__version__}"),
        (f"v{disttrain.__version__}", "", "variable REGISTRY"),
    ],
)
def test_a_release_needs_the_packages_version_and_a_registry(tag, registry, complaint):
    steps = yaml.safe_load((WORKFLOWS / "release.yaml").read_text())["jobs"]["check"]["steps"]
    env = {"PATH": "/usr/bin:/bin", "GITHUB_REF_NAME": tag, "REGISTRY": registry}

    done = tools.run("bash", "-e", "-c", steps[-1]["run"], cwd=ROOT, env=env, check=False)

    assert done.returncode == (1 if complaint else 0)
    assert (complaint or "") in done.stdout
