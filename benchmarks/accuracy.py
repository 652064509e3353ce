"""What the lossy methods cost in test accuracy on Fashion-MNIST, and how soon they reach 88%.

Training runs on an unshaped link, which does not change its arithmetic. The time to 88% is computed: the
steps that it took, times the step time measured at 100 Mbit/s. Needs root and Debian's dataset-fashion-mnist;
each of its twelve trainings takes about 3 minutes.
"""

import argparse
import json
import statistics
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.contest import SCRIPTS, Contender, launched, run_pieces, started, take_turns
from benchmarks.link import two_hosts

CONTENDERS = [
    Contender(method, SCRIPTS / "fashion_cnn.py", method)
    for method in ("exact", "fp16", "lowRank", "periodic")
]
# It trains as `exact` does, so it is only timed.
NATIVE = replace(CONTENDERS[0], name="native", method="native")
SEEDS = (0, 1, 2)
GOAL = 0.88


def train(contender: Contender, seed: int) -> dict[str, Any]:
    with two_hosts() as link, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        contender = replace(contender, env={"SEED": str(seed), "RESULT": str(folder / "curve.json")})
        with launched(contender, link, [contender.script], folder) as workers:
            if any(worker.wait() for worker in workers):
                raise RuntimeError("A worker failed.")
        return {
            "curve": json.loads((folder / "curve.json").read_text()),
            "bytes": json.loads((folder / "0.json").read_text())["exchange"]["bytes"],
        }


def time_steps() -> dict[str, float]:
    with two_hosts() as link, started([NATIVE, *CONTENDERS], link, warm_up=5) as runners:
        link.shape("100 Mbit/s")
        turns = take_turns(runners, rounds=4, seconds=3)
    return {
        name: sum(turn["seconds"] for turn in taken) / sum(turn["steps"] for turn in taken)
        for name, taken in turns.items()
    }


def row(method: str, runs: list[dict[str, Any]], step_seconds: float | None) -> list[str]:
    finals = [list(run["curve"].values())[-1] for run in runs]
    reached = [
        next((int(step) for step, value in run["curve"].items() if value >= GOAL), None) for run in runs
    ]
    steps = [each for each in reached if each is not None]
    in_all = len(steps) == len(runs)
    return [
        method,
        f"{statistics.mean(finals):.2%} ({', '.join(f'{100 * each:.2f}' for each in finals)})",
        f"{statistics.mean(run['bytes'] for run in runs) / 1e6:,.0f}",
        ", ".join(str(each or "never") for each in reached),
        f"{1000 * step_seconds:.0f}" if step_seconds else "",
        f"{statistics.mean(steps) * step_seconds:.0f}" if step_seconds and in_all else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pieces", nargs="*", help="METHOD-SEED or step-time; by default those not yet run")
    trainings = {f"{each.name}-{seed}": partial(train, each, seed) for seed in SEEDS for each in CONTENDERS}
    results = run_pieces("accuracy", {**trainings, "step-time": time_steps}, parser.parse_args().pieces)

    print(
        "| method | test accuracy (by seed) | MB sent a worker | steps to 88% | ms a step | seconds to 88% |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for method in (each.name for each in CONTENDERS):
        runs = [results[f"{method}-{seed}"] for seed in SEEDS if f"{method}-{seed}" in results]
        if runs:
            print("|", " | ".join(row(method, runs, results.get("step-time", {}).get(method))), "|")
    if "step-time" in results:
        print(f"\n{NATIVE.name}: {1000 * results['step-time'][NATIVE.name]:.0f} ms a step")


if __name__ == "__main__":
    main()
