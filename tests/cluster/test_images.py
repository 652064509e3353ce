"""The user's image needs nothing of DistTrain's: not the package, not a command, not Python, not a shell."""

import json
import re
from pathlib import Path

from tests.harness.cluster import images, mounts
from tests.harness.launch import manifest
from tests.harness.waiting import wait_until

SCRIPTS = Path(__file__).with_name("scripts")
ONE_WORKER = {"worker": {"replicas": 1}}


def step_metrics(status):
    return next(condition for condition in status["conditions"] if condition["type"] == "StepMetrics")


def test_the_operator_brings_the_trainer_package(jobs):
    job = mounts.equip(manifest("bare", command=["python", "count.py"], roles=ONE_WORKER), SCRIPTS)
    pod = job["spec"]["template"]["spec"]
    main = pod["containers"][0] | {"image": job["spec"]["image"], "command": job["spec"]["command"]}
    alone = pod | {"containers": [main], "restartPolicy": "Never"}
    jobs.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "alone"}, "spec": alone})

    report = jobs.run(job)["report"]

    assert (report["steps"], report["examples"]) == (25, 200)
    assert "package: /opt/disttrain/" in jobs.kubectl("logs", "bare-worker-0-a1")
    jobs.wait_until_none_runs()
    assert "No module named 'disttrain_trainer'" in jobs.kubectl("logs", "alone")


def test_an_entrypoint_gets_tf_config_and_its_log_gives_the_throughput(jobs):
    script = 'echo "$TF_CONFIG"; for _ in 1 2 3 4 5; do echo "INFO:tensorflow:global_step/sec: 12.5"; done'
    status = jobs.run(manifest("entry", image=images.ENTRYPOINT, args=[script], roles=ONE_WORKER))

    tf_config = json.loads(jobs.kubectl("logs", "entry-worker-0-a1").splitlines()[0])
    assert tf_config["task"] == {"type": "worker", "index": 0}
    assert status["report"]["stepsPerSecond"] == 12.5
    assert status["report"]["source"].startswith("output:")
    assert step_metrics(status)["status"] == "False"
    assert "command" in step_metrics(status)["message"]


def test_images_with_no_python_or_no_shell_still_run(jobs):
    cases = {"no-python": images.SHELL, "no-shell": images.NO_SHELL}
    for name, image in cases.items():
        jobs.apply(manifest(name, image=image, command=["echo", "it ran", "$HOME; *"], roles=ONE_WORKER))

    for name in cases:
        status = jobs.finish(name)
        pod = f"{name}-worker-0-a{status['attempts']}"
        assert "it ran $HOME; *" in jobs.kubectl("logs", pod).splitlines()
        assert step_metrics(status)["status"] == "False"
        assert "Python" in step_metrics(status)["message"]


def test_thread_pools_follow_the_cpu_limit(jobs):
    roles = {"worker": {"resources": {"limits": {"cpu": "1"}, "requests": {"cpu": "100m"}}}}
    job = mounts.equip(manifest("limited", command=["python", "count.py"], roles=roles), SCRIPTS)

    assert jobs.run(job)["report"]["tuning"]["worker"]["TF_NUM_INTRAOP_THREADS"] == "1"
    assert "threads: 1" in jobs.kubectl("logs", "limited-worker-0-a1")


def test_tf_operators_short_host_names_resolve(jobs):
    lookup = "import socket; print([socket.gethostbyname(f'old-{peer}') for peer in ('ps-0', 'worker-0')])"
    roles = {
        "ps": {"command": ["sleep", "600"]},
        "worker": {"command": ["python", "-c", f"{lookup}; import signal; signal.pause()"]},
    }
    jobs.apply(mounts.equip(manifest("old", strategy="TFJob", roles=roles), SCRIPTS))

    def resolved():
        return re.findall(
            r"10\.244\.\d+\.\d+", jobs.kubectl("logs", "old-worker-0-a1", "--tail=1", check=False)
        )

    addresses = wait_until(resolved, "the worker to look its peers up")
    pods = jobs.pods()
    assert addresses == [pods[f"old-{peer}-a1"]["status"]["podIP"] for peer in ("ps-0", "worker-0")]
