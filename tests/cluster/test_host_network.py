"""Jobs on the nodes' own network. The RDMA resource is only a number in the nodes' status."""

import json
import re

import pytest

from tests.harness.cluster import images, mounts, network
from tests.harness.jobs import document
from tests.harness.stacks import stack_bin
from tests.harness.waiting import wait_until

COUNTERS = f"/sys/class/net/{network.FABRIC}/statistics"


@pytest.mark.training
def test_multi_worker_mirrored_and_horovod_train_side_by_side_on_both_nodes(jobs):
    mirrored = mounts.example("digits")
    mirrored["spec"]["port"] = 2224
    mirrored["spec"]["template"]["spec"]["hostNetwork"] = True
    jobs.apply(mirrored)

    horovod = mounts.example("rdma", stack_bin("tf215"))
    spec, worker = horovod["spec"], horovod["spec"]["roles"]["worker"]
    del worker["gpus"]
    spec["network"]["interface"] = network.FABRIC
    spec["env"].append({"name": "STEPS", "value": "3"})
    spec["command"] = ["sh", "-c", f"python train.py && echo sent $(cat {COUNTERS}/tx_bytes)"]
    spec["template"]["spec"]["securityContext"] = {"runAsUser": 1000}
    offer = json.dumps({"status": dict.fromkeys(("capacity", "allocatable"), worker["resources"]["limits"])})
    for node in network.NODES:
        jobs.kubectl("patch", "node", node.name, "--subresource=status", "--type=merge", "--patch", offer)
    jobs.apply(horovod)

    assert [jobs.finish(name)["report"]["steps"] for name in ("rdma", "digits")] == [3, 240]
    pods = jobs.pods()
    for job, result in (("digits", r"weights checksum: \w+"), ("rdma", r"2 ranks, weights sum to \S+")):
        names = [f"{job}-worker-{index}-a1" for index in range(2)]
        assert {pods[name]["status"]["podIP"] for name in names} == {each.address for each in network.NODES}
        first, second = (re.search(result, jobs.kubectl("logs", name))[0] for name in names)
        assert first == second
    sent = re.search(r"sent (\d+)", jobs.kubectl("logs", "rdma-worker-1-a1"))
    assert int(sent[1]) >= 3 * (64 << 20)


def test_two_replicas_that_need_one_port_are_not_put_on_one_node(jobs):
    template = {"spec": {"hostNetwork": True, "terminationGracePeriodSeconds": 0}}
    jobs.apply(
        document(
            roles={"worker": 3}, image=images.SHELL, command=["sleep", "600"], port=2226, template=template
        )
    )
    wait_until(lambda: "didn't have free ports" in json.dumps(jobs.status("job")), "the scheduler's refusal")
    assert sorted(pod["spec"].get("nodeName", "") for pod in jobs.pods().values()) == ["", "node-1", "node-2"]
