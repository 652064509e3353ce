"""Two workers with `spec.checkpoint`, interrupted, against the same script left alone."""

import json
from pathlib import Path

import pytest

from tests.harness.launch import launch, manifest
from tests.harness.stacks import stack_bin

pytestmark = pytest.mark.training

SCRIPT = Path(__file__).parent / "scripts" / "train.py"


def train(folder, style, faults=None, checkpoint=True, **spec):
    spec |= {"checkpoint": {"folder": str(folder / "saved"), "intervalSeconds": 1}} if checkpoint else {}
    spec |= {"strategy": "Horovod"} if style == "horovod" else {}
    return launch(
        manifest(command=["python", str(SCRIPT), style], **spec),
        folder,
        path=stack_bin("tf215") if style == "horovod" else None,
        env={"FAULTS": json.dumps(faults or {})},
    )


def outcomes(result):
    """Each worker's last word: its optimizer's steps, the epochs in its history, and a sum of its weights."""
    assert result.code == 0, result.output
    return [json.loads(log.rpartition("RESULT")[2].splitlines()[0]) for log in result.logs.values()]


@pytest.mark.parametrize("style", ["keras3", "tf-keras", "loop", "horovod"])
def test_after_sigterm_and_a_kill_training_ends_where_it_would_have(style, tmp_path):
    alone = outcomes(train(tmp_path, style, checkpoint=False))
    faults = {"1": ["SIGTERM", 14], "2": ["SIGKILL", 27]}
    result = train(tmp_path, style, faults, runPolicy={"backoffLimit": 1})

    assert outcomes(result) == alone
    assert alone[0][:2] == [30, 3]
    # The preemption costs no retry and no step; the kill, the steps since the last checkpoint.
    assert result.report["attempts"] == 3
    assert 30 <= result.report["steps"] <= 33


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_fit_resumes_in_the_shapes_that_people_write(package, tmp_path):
    command = ["python", str(SCRIPT.with_name("shapes.py")), package]
    result = launch(manifest(command=command, roles={"worker": {}}, checkpoint={"folder": "saved"}), tmp_path)
    assert result.code == 0, result.logs["worker-0"][-3000:]
    assert result.report["notes"] == []


def test_a_damaged_checkpoint_is_passed_over_and_a_finished_job_trains_no_more(tmp_path):
    assert train(tmp_path, "keras3", {"1": ["SIGKILL", 15]}).code == 1
    older = max((tmp_path / "saved" / "loop-0").glob("0*"))
    newer = older.with_name("000000019")
    newer.mkdir()
    for each in older.iterdir():
        (newer / each.name).write_bytes(each.read_bytes()[: -20 if "data" in each.name else None])

    resumed = train(tmp_path, "keras3")
    assert outcomes(resumed)[0][:2] == [30, 3]
    assert f"{newer} is damaged" in resumed.output and f"resuming from {older}" in resumed.output
    again = train(tmp_path, "keras3")
    assert (outcomes(again), again.report["steps"]) == (outcomes(resumed), 0)


def test_workers_that_do_not_share_the_folder_are_told_so(tmp_path):
    command = f'mkdir -p $OWN && cd $OWN && exec python "{SCRIPT}" keras3'
    roles = {role: {"env": [{"name": "OWN", "value": role}]} for role in ("chief", "worker")}
    job = manifest(command=["sh", "-c", command], roles=roles, checkpoint={"folder": "saved"})
    assert launch(job, tmp_path).code == 0
    assert "mount one ReadWriteMany volume" in launch(job, tmp_path).report["failure"]["output"]


def test_sigterm_ends_a_script_that_has_no_checkpoint(tmp_path):
    failure = train(tmp_path, "keras3", {"1": ["SIGTERM", 5]}, checkpoint=False).report["failure"]
    assert (failure["replica"], failure["exitCode"]) == ("worker-1", 143)
