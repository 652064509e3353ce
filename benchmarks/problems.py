"""The five problems' examples, before and after the fix that their first finding names.

Needs root; takes about 6 minutes. Runs are saved, as in the diagnosis benchmark.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from benchmarks import trials
from disttrain.diagnosis import diagnose
from tests.harness.checkout import EXAMPLES
from tests.harness.stacks import stack_bin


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


def run(example: str, stage: str) -> None:
    problem = PROBLEMS[example]
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(EXAMPLES / example, Path(scratch) / "job")
        # A fresh place for checkpoints, or the second run would resume the first.
        job = yaml.safe_load((folder / "job.yaml").read_text().replace("=/tmp/", f"={scratch}/"))
        job["spec"] |= problem.fix if stage == "after" else {}
        (folder / "job.json").write_text(json.dumps(job))
        path = stack_bin(problem.stack) if problem.stack else None
        trials.run_file(f"{example},{stage}", folder / "job.json", megabits=problem.megabits, path=path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="*", default=list(PROBLEMS), help=f"of {', '.join(PROBLEMS)}")
    for example in parser.parse_args().examples:
        for stage in ("before", "after"):
            if not trials.saved(f"{example},{stage}"):
                run(example, stage)
        before, after = (trials.saved(f"{example},{stage}") for stage in ("before", "after"))
        assert before and after
        old, new = (getattr(each, PROBLEMS[example].rate) for each in (before, after))
        print(f"\n{example}: {PROBLEMS[example].rate} {old:,} -> {new:,}, {new / old:.2f}x")
        for stage, report in (("before", before), ("after", after)):
            for each in diagnose(report):
                print(
                    f"  {stage}: {each.key}, loss {each.loss}, gain {each.gain}. {each.evidence} {each.fix}"
                )


if __name__ == "__main__":
    main()
