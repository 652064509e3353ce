"""The five problems' examples, before and after the fix that their first finding names.

Needs root and two cores; takes about 5 minutes.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from benchmarks import reports, trials
from disttrain.diagnosis import diagnose
from disttrain.spec.report import Report
from tests.harness.checkout import EXAMPLES
from tests.harness.stacks import stack_bin

STAGES = ("before", "after")


class Problem(NamedTuple):
    fix: dict[str, Any]
    """What it replaces in the spec."""
    stack: str | None = None
    megabits: int | None = None
    rate: str = "examples_per_second"


PROBLEMS = {
    # 1 Gbit/s in each direction.
    "wide-cnn": Problem({"exchange": {"method": "lowRank"}}, megabits=2000),
    "ps-cifar": Problem({"roles": {"master": {"replicas": 1}}}, "tf215"),
    "tensor2tensor": Problem({"roles": {"worker": {"replicas": 1}}}, "t2t"),
    # A step has the same distinct examples before and after.
    "mirrored-ctc": Problem({"env": [{"name": "BATCHES", "value": "split"}]}, rate="steps_per_second"),
    "horovod-mnist": Problem({"env": [{"name": "STEP", "value": "compiled"}]}, "tf215"),
}


def run(example: str, stage: str) -> Report:
    problem = PROBLEMS[example]
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(EXAMPLES / example, Path(scratch) / "job")
        # A fresh place for checkpoints, or the second run would resume the first.
        job = yaml.safe_load((folder / "job.yaml").read_text().replace("=/tmp/", f"={scratch}/"))
        job["spec"] |= problem.fix if stage == "after" else {}
        (folder / "job.json").write_text(json.dumps(job))
        path = stack_bin(problem.stack) if problem.stack else None
        return trials.run_file(
            f"{example},{stage}", folder / "job.json", megabits=problem.megabits, path=path
        )


def print_outcome(example: str, before: Report, after: Report) -> None:
    old, new = (getattr(each, PROBLEMS[example].rate) for each in (before, after))
    line = f"\n{example}: {PROBLEMS[example].rate} {old:,} -> {new:,}, measured {new / old:.2f}x"
    if gain := diagnose(before)[0].gain:
        line += f", predicted {gain:.2f}x ({gain / (new / old) - 1:+.0%})"
    print(line)
    for stage, report in zip(STAGES, (before, after), strict=True):
        for each in diagnose(report):
            print(f"  {stage}: {each.key}, loss {each.loss}. {each.evidence} {each.advice}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="*", default=list(PROBLEMS), help=f"of {', '.join(PROBLEMS)}")
    reports.add_options(parser)
    options = parser.parse_args()
    if unknown := set(options.examples) - PROBLEMS.keys():
        parser.error(f"no example is named {min(unknown)}; choose from {', '.join(PROBLEMS)}")
    made, missing = reports.of("problems", options), []
    for example in options.examples:
        names = [f"{example},{stage}" for stage in STAGES]
        for name, stage in zip(names, STAGES, strict=True):
            if name not in made and not options.replay:
                try:
                    made.add(name, run(example, stage))
                except trials.RunError as error:
                    print(error, file=sys.stderr)
        if all(name in made for name in names):
            print_outcome(example, *(made[name] for name in names))
        else:
            missing.append(example)
    if missing:
        raise SystemExit(f"Runs are missing for {', '.join(missing)}; --resume makes them.")


if __name__ == "__main__":
    main()
