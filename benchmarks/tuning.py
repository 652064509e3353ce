"""What the supervisor's allocator settings do to speed and peak memory.

Each contender is a process of its own, because the C library reads its settings once. They stay up and take
turns. Two stock processes make the A/A control.
"""

import argparse
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks import paired
from disttrain_trainer.supervisor.tuning import ALLOCATOR

SCRIPT = Path(__file__).parent / "scripts" / "allocate.py"
CONTENDERS = {"stock": {}, "stock again": {}, "tuned": ALLOCATOR}
# The script's function, its threads, and whether to use oneDNN, which keeps large tensors in its own pool.
WORKLOADS = {
    "wide-cnn": ("wide-cnn", 1, False),
    "wide-cnn-onednn": ("wide-cnn", 1, True),
    "many-threads": ("many-threads", 16, False),
}


class Contender:
    def __init__(self, stack: ExitStack, workload: str, settings: dict[str, str]) -> None:
        environment = {name: value for name, value in os.environ.items() if name not in ALLOCATOR}
        function, threads, onednn = WORKLOADS[workload]
        environment.update(
            settings,
            TF_NUM_INTRAOP_THREADS=str(threads),
            OMP_NUM_THREADS=str(threads),
            TF_NUM_INTEROP_THREADS=str(max(2, threads)),
            TF_ENABLE_ONEDNN_OPTS=str(int(onednn)),
            TF_CPP_MIN_LOG_LEVEL="3",
            NO_GCE_CHECK="true",
            GCE_METADATA_IP="127.0.0.1:9",
        )
        pipe = subprocess.PIPE
        command = [sys.executable, str(SCRIPT), function]
        self._process = stack.enter_context(
            subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True)
        )
        self.peak_mib = 0.0

    def wait_until_warm(self) -> None:
        self._process.stdout.readline()

    def block(self) -> float:
        print(file=self._process.stdin, flush=True)
        seconds, self.peak_mib = map(float, self._process.stdout.readline().split())
        return seconds


def compare(workload: str, seconds: float) -> None:
    with ExitStack() as stack:
        running = {name: Contender(stack, workload, settings) for name, settings in CONTENDERS.items()}
        for contender in running.values():
            contender.wait_until_warm()
        samples = paired.take_turns({name: each.block for name, each in running.items()}, seconds)
    print(f"{workload}: {len(samples['stock'])} rounds")
    for name, times in samples.items():
        speed = paired.ratio(samples["stock"], times).text(".2f")
        block = paired.estimate(times).median
        print(f"  {name:12} {block:6.3f} s a block   speed {speed}   peak {running[name].peak_mib:,.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="default: all")
    parser.add_argument("--seconds", type=float, default=40, help="for each workload")
    options = parser.parse_args()
    for workload in options.workload or WORKLOADS:
        compare(workload, options.seconds)


if __name__ == "__main__":
    main()
