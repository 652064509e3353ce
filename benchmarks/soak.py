"""Random faults on the two-node cluster. No job may be lost, and no two attempts may take steps at once.

Jobs of two workers run five at a time, and each wave gets 25 faults. The script needs no TensorFlow, so that
two cores can hold ten pods. Needs root; takes about 5 minutes.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil

from tests.harness import cluster as clusters
from tests.harness.cluster import OPERATOR_NAMESPACE, faults, mounts
from tests.harness.cluster.jobs import Jobs
from tests.harness.launch import manifest
from tests.harness.waiting import wait_until

JOBS_A_WAVE, FAULTS_A_WAVE = 5, 25
WEIGHTS = {"kill": 6, "freeze": 3, "kill the supervisor": 2, "delete a pod": 5, "suspend": 2, "scale": 2}
WEIGHTS |= {"replace the operator": 1, "stop the API server": 1}


def inject(fault: str, jobs: Jobs, name: str, chance: random.Random) -> bool:
    """False if there was nothing to hurt at that moment."""
    cluster, replica = jobs.cluster, f"worker-{chance.randrange(2)}"
    if fault in ("kill", "freeze", "kill the supervisor"):
        with suppress(psutil.NoSuchProcess):
            for process in faults.training_processes(cluster, name, replica):
                # A process that has yet to take a step cannot be told from one whose steps are not seen.
                time.sleep(0.6)
                victim = process.parent() if fault == "kill the supervisor" else process
                victim.suspend() if fault == "freeze" else victim.kill()
                return True
        return False
    if fault == "delete a pod":
        selector = f"--selector=disttrain.dev/job={name},disttrain.dev/index={replica[-1]}"
        return "deleted" in jobs.kubectl("delete", "pod", selector, "--wait=false")
    if fault == "suspend":
        for value in (True, False):
            jobs.kubectl(
                "patch", f"dtj/{name}", "--type=merge", "-p", json.dumps({"spec": {"suspend": value}})
            )
    elif fault == "scale":
        size = json.loads(jobs.kubectl("get", f"dtj/{name}", "-ojsonpath={.spec.roles.worker.replicas}"))
        jobs.kubectl("scale", f"dtj/{name}", f"--replicas={5 - size}")
    elif fault == "replace the operator":
        running = faults.operators(cluster)
        cluster.kubectl("delete", "pods", "--all", "--namespace", OPERATOR_NAMESPACE, "--wait=false")
        for process in running:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    else:
        with faults.api_server_down(cluster):
            time.sleep(chance.uniform(1, 12))
    return True


def overlaps(shared: Path, name: str) -> bool:
    times = defaultdict(list)
    for file in shared.glob(f"{name}-worker-*"):
        for attempt, at in map(str.split, file.read_text().splitlines()):
            times[int(attempt)].append(float(at))
    return any(max(times[earlier]) > min(times[later]) for earlier, later in pairwise(sorted(times)))


def wave(jobs: Jobs, shared: Path, chance: random.Random, injected: Counter[str]) -> list[str]:
    """Returns what went wrong."""
    names = [f"job{index}" for index in range(JOBS_A_WAVE)]
    for name in names:
        job = manifest(
            name,
            command=["python", "steady_worker.py"],
            template={"spec": {"terminationGracePeriodSeconds": 3}},
            runPolicy={"backoffLimit": FAULTS_A_WAVE, "stallSeconds": 3},
        )
        jobs.apply(mounts.equip(job, Path(__file__).resolve().with_name("scripts"), shared=shared))
    wait_until(lambda: len(list(shared.iterdir())) == 2 * JOBS_A_WAVE, "the first steps", timeout=120)
    goal = injected.total() + FAULTS_A_WAVE
    while injected.total() < goal:
        [fault] = chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
        injected[fault] += inject(fault, jobs, names[injected.total() % JOBS_A_WAVE], chance)
        time.sleep(chance.uniform(0, 1.5))
    (shared / "finish").touch()

    wrong = []
    for name in names:
        try:
            status = jobs.finish(name, timeout=200)
            print(
                f"{jobs.namespace}/{name}: {status['attempts']} attempts, {status['failures']} counted",
                flush=True,
            )
        except (AssertionError, TimeoutError):
            wrong.append(f"{jobs.namespace}/{name} was lost: {jobs.status(name)}")
        if overlaps(shared, name):
            wrong.append(f"Two attempts of {jobs.namespace}/{name} took steps at once.")
    if not wrong:
        jobs.wait_until_none_runs()
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--waves", type=int, default=4)
    options = parser.parse_args()
    chance, injected, wrong = random.Random(options.seed), Counter(), []
    with clusters.running() as cluster:
        cluster.install_operator()
        for number in range(options.waves):
            with tempfile.TemporaryDirectory() as shared:
                jobs = Jobs(cluster, cluster.create_namespace(f"wave-{number}"))
                wrong += wave(jobs, Path(shared), chance, injected)
    print(f"{injected.total()} faults in {options.waves * JOBS_A_WAVE} jobs: {dict(injected)}")
    if wrong:
        sys.exit("\n".join(wrong))
    print("No job was lost, and no two attempts overlapped.")


if __name__ == "__main__":
    main()
