"""How soon two workers on two nodes train again after one's process is killed: in place, and in new pods.

The peer is the same job with `restartInPlace: false`, so both learn of the failure equally soon, and neither
backs off. The image is on both nodes already. New pods also wait for DNS to forget the old ones' addresses,
so the target is held against the start of their containers. Needs root; takes about 7 minutes.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from tests.harness import cluster as clusters
from tests.harness.cluster import mounts
from tests.harness.cluster.jobs import Jobs
from tests.harness.launch import manifest

TARGET = 3
ARMS = {"in place": True, "new pods": False}
EVENTS = {
    "start": "every new process, or new container, has started",
    "process": "every rank's script runs",
    "step": "every rank has taken a step",
}


def recover(jobs: Jobs, name: str, in_place: bool) -> dict[str, float]:
    """Seconds from the failure to each of EVENTS."""
    with tempfile.TemporaryDirectory() as shared:
        job = manifest(
            name,
            command=["python", "fail_once.py"],
            runPolicy={"backoffLimit": 1, "restartInPlace": in_place},
        )
        jobs.run(mounts.equip(job, Path(__file__).resolve().with_name("scripts"), shared=Path(shared)))
        pods = {pod[-2:] for pod in jobs.pods() if pod.startswith(f"{name}-")}
        assert pods == {"a1" if in_place else "a2"}, pods
        events = [line.split() for line in Path(shared, "events").read_text().splitlines()]
    [failed] = (float(time) for event, _, time in events if event == "failure")
    last = {
        wanted: max(float(time) for event, attempt, time in events if (event, attempt) == (wanted, "2"))
        for wanted in ("container", "fork", "process", "step")
    }
    last["start"] = last["fork" if in_place else "container"]
    return {event: last[event] - failed for event in EVENTS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    times: dict[str, list[dict[str, float]]] = {arm: [] for arm in ARMS}
    rounds = parser.parse_args().rounds
    with clusters.running() as cluster:
        cluster.install_operator()
        for turn in range(rounds):
            for arm in list(ARMS)[:: -1 if turn % 2 else 1]:
                name = f"{arm.replace(' ', '-')}-{turn}"
                times[arm].append(recover(Jobs(cluster, "default"), name, ARMS[arm]))

    print("| seconds until |", " | ".join(ARMS), "| ratio |\n|---|--:|--:|--:|")
    ratios = {}
    for event, label in EVENTS.items():
        ours, theirs = ([each[event] for each in times[arm]] for arm in ARMS)
        ratios[event] = statistics.median(theirs) / statistics.median(ours)
        cells = (
            f"{statistics.median(each):.2f} ({min(each):.2f} to {max(each):.2f})" for each in (ours, theirs)
        )
        print(f"| {label} |", " | ".join(cells), f"| {ratios[event]:.1f} |")
    if ratios["start"] < TARGET:
        sys.exit(f"Missed: a restart in place should be {TARGET} times as fast.")


if __name__ == "__main__":
    main()
