"""The launcher's commands, against a cluster that runs pods."""

import json
from pathlib import Path

from tests.harness.cluster import mounts
from tests.harness.launch import manifest
from tests.harness.waiting import wait_until

SCRIPTS = Path(__file__).with_name("scripts")


def job_text(name, *command):
    job = manifest(name, command=command, roles={"worker": {}}, runPolicy={"backoffLimit": 0})
    return json.dumps(mounts.equip(job, SCRIPTS))


def test_a_job_from_submit_to_delete(jobs):
    jobs.disttrain("submit", "-", "--wait", input=job_text("tour", "python", "count.py"))

    [row] = [line.split() for line in jobs.disttrain("list").stdout.splitlines() if "tour" in line]
    assert {"Succeeded", "25"} <= set(row)
    report = json.loads(jobs.disttrain("watch", "tour", "--output", "json").stdout)
    assert (report["phase"], report["steps"], report["examples"]) == ("Succeeded", 25, 200)
    assert "package: /opt/disttrain/" in jobs.disttrain("logs", "tour").stdout

    jobs.disttrain("delete", "tour")
    wait_until(
        lambda: not jobs.kubectl("get", "disttrainjobs,pods,services", "--output=name"), "all of it to go"
    )


def test_submit_exits_with_1_and_the_cause_when_the_job_fails(jobs):
    text = job_text("doomed", "python", "-c", "raise SystemExit('no data found')")
    result = jobs.disttrain("submit", "-", "--wait", input=text, check=False)

    assert result.returncode == 1
    assert "no data found" in result.stdout + result.stderr
