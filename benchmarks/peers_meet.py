"""How long two pods take to meet when one starts late, under a CoreDNS with `cache 30` and `ttl 30`.

The same script runs under the supervisor and, as the peer, on its own, where it retries `getaddrinfo` ten
times a second. Both jobs run side by side in every round. A scheduling gate holds one pod of each back, so
that it has no address yet. The time runs from that container's start until each pod has reached the other.
Needs root.
"""

import json
import sys
import time
from pathlib import Path

from tests.harness import cluster as clusters
from tests.harness.cluster import images, mounts
from tests.harness.cluster.jobs import Jobs
from tests.harness.launch import manifest

HELD_BACK_SECONDS = (2, 10, 20)
TARGET_SECONDS = 5


def job(name: str, supervised: bool) -> dict:
    gated = {"template": {"spec": {"schedulingGates": [{"name": "disttrain.dev/benchmark"}]}}}
    start = {"command": ["python", "meet.py"]} if supervised else {"args": ["exec python meet.py"]}
    document = manifest(name, roles={"chief": {}, "worker": gated}, **start)
    document = mounts.equip(document, Path(__file__).resolve().with_name("scripts"))
    # A container with only an ENTRYPOINT gets no supervisor.
    document["spec"]["image"] = images.SHELL if supervised else images.ENTRYPOINT
    return document


def one_round(jobs: Jobs, held_back: int) -> list[float]:
    names = {f"supervised-{held_back}": True, f"plain-{held_back}": False}
    for name, supervised in names.items():
        jobs.apply(job(name, supervised))
    early = [f"pod/{name}-chief-0-a1" for name in names]
    for pod in early:
        jobs.kubectl("wait", "--for=create", pod)
    jobs.kubectl("wait", "--for=condition=Ready", *early)
    time.sleep(held_back)
    late = [f"pod/{name}-worker-0-a1" for name in names]
    jobs.kubectl("patch", *late, "--type=merge", '--patch={"spec": {"schedulingGates": null}}')
    return [seconds_to_meet(jobs, name) for name in names]


def seconds_to_meet(jobs: Jobs, name: str) -> float:
    jobs.finish(name)
    logs = [jobs.kubectl("logs", f"{name}-{role}-0-a1", "--tail=1") for role in ("chief", "worker")]
    times = [json.loads(log) for log in logs]
    return max(pod["met"] for pod in times) - max(pod["started"] for pod in times)


def main() -> None:
    with clusters.running() as cluster:
        cluster.install_operator()
        print("held back  supervised  plain loop  ratio")
        slowest = 0.0
        for held_back in HELD_BACK_SECONDS:
            ours, plain = one_round(Jobs(cluster, "default"), held_back)
            print(f"{held_back:7} s  {ours:8.1f} s  {plain:8.1f} s  {ours / plain:5.2f}", flush=True)
            slowest = max(slowest, ours)
    if slowest > TARGET_SECONDS:
        sys.exit(f"Missed: supervised peers should meet within {TARGET_SECONDS} s.")


if __name__ == "__main__":
    main()
