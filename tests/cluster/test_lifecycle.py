"""How jobs wait, fail and end with real kubelets and a real scheduler."""

import json
from pathlib import Path

from tests.harness.cluster import OPERATOR, images, mounts
from tests.harness.launch import manifest
from tests.harness.waiting import wait_until

SCRIPTS = Path(__file__).with_name("scripts")


def test_describe_shows_the_schedulers_reason_when_gpus_are_short(jobs):
    # The GPU is faked: the nodes only advertise one each.
    gpu = {"nvidia.com/gpu": "1"}
    patch = json.dumps({"status": {"capacity": gpu, "allocatable": gpu}})
    jobs.kubectl("patch", "node", "node-1", "node-2", "--subresource=status", "--patch", patch)
    jobs.apply(manifest("greedy", image=images.SHELL, command=["true"], roles={"worker": {"gpus": 2}}))

    reason = "2 Insufficient nvidia.com/gpu"
    wait_until(lambda: reason in jobs.kubectl("describe", "disttrainjob", "greedy"), "the scheduler's reason")
    assert jobs.status("greedy")["phase"] == "Pending"


def test_a_failure_names_its_replica_and_stops_the_peer(jobs):
    roles = {
        "chief": {"command": ["sleep", "600"]},
        "worker": {"command": ["python", "-c", "import sys; print('the loss is NaN'); sys.exit(7)"]},
    }
    job = manifest("broken", roles=roles, runPolicy={"backoffLimit": 0})
    failure = jobs.run(mounts.equip(job, SCRIPTS), ends_in="Failed")["failure"]

    assert (failure["replica"], failure["exitCode"]) == ("worker-0", 7)
    assert "the loss is NaN" in failure["output"]
    wait_until(lambda: list(jobs.pods()) == ["broken-worker-0-a1"], "only the failed pod to stay")
    assert "the loss is NaN" in jobs.kubectl("logs", "broken-worker-0-a1")


def test_a_sidecar_does_not_hold_the_job(jobs):
    sidecar = {"name": "proxy", "image": images.SHELL, "command": ["sleep", "600"]}
    template = {"spec": {"containers": [{"name": "trainer"}, sidecar], "terminationGracePeriodSeconds": 1}}
    job = manifest("sidecar", command=["python", "count.py"], roles={"worker": {}}, template=template)

    assert jobs.run(mounts.equip(job, SCRIPTS))["report"]["steps"] == 25
    jobs.wait_until_none_runs()
    assert "package:" in jobs.kubectl("logs", "sidecar-worker-0-a1")


def test_a_finished_job_goes_when_its_time_to_live_is_over(jobs):
    policy = {"ttlSecondsAfterFinished": 0}
    jobs.apply(manifest("brief", image=images.SHELL, command=["true"], runPolicy=policy))

    wait_until(lambda: not jobs.kubectl("get", "disttrainjobs,pods", "--output=name"), "the job to go")


def test_counts_are_live_and_survive_a_new_operator(jobs, tmp_path):
    script = "python count.py; until [ -e /gate/open ]; do sleep 0.1; done; python count.py"
    main = {"name": "trainer", "volumeMounts": [{"name": "gate", "mountPath": "/gate"}]}
    template = {
        "spec": {"containers": [main], "volumes": [{"name": "gate", "hostPath": {"path": str(tmp_path)}}]}
    }
    job = manifest("live", command=["sh", "-c", script], roles={"worker": {}}, template=template)
    jobs.apply(mounts.equip(job, SCRIPTS))
    wait_until(lambda: jobs.total("disttrain_steps_total", "live") == 25, "the running job's steps")

    jobs.cluster.kubectl("rollout", "restart", *OPERATOR)
    jobs.cluster.kubectl("rollout", "status", *OPERATOR)
    (tmp_path / "open").touch()

    assert jobs.finish("live")["report"]["steps"] == 50
    series = f'disttrain_steps_total{{namespace="{jobs.namespace}"}}'
    wait_until(lambda: jobs.cluster.prometheus.value(f"max({series})") == 50, "the new operator's count")
