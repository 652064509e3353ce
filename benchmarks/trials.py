"""Real training runs with faults in them.

Each runs under `disttrain run`, in a network namespace of its own whose loopback can be slowed. Needs root.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.reports import Reports
from disttrain.spec.report import Report
from tests.harness import launch
from tests.harness.cluster import cgroups
from tests.harness.waiting import wait_until

_SCRIPTS = Path(__file__).parent / "scripts"
_PERIOD_MICROSECONDS = 100_000


@dataclass(frozen=True)
class Trial:
    model: str
    batch: int
    steps: int = 33
    style: str = "loop"
    workers: int = 1
    devices: int = 1
    servers: int = 0
    faults: dict[str, float] = field(default_factory=dict)
    megabits: int | None = None
    """A second, shared by both directions."""
    quota: float | None = None
    method: str = "native"
    deadline: int = 180
    repeat: int = 0

    @property
    def name(self) -> str:
        plain = asdict(Trial(self.model, 0))
        changed = {key: value for key, value in asdict(self).items() if value != plain[key]}
        return ",".join([self.model, *(f"{k}={v}" for k, v in (changed.pop("faults", {}) | changed).items())])

    @property
    def takes_one_core(self) -> bool:
        return (self.workers, self.devices, self.servers) == (1, 1, 0)

    @property
    def hangs(self) -> bool:
        return bool({"hang", "short_shard"} & self.faults.keys())

    def manifest(self) -> dict[str, Any]:
        roles = {"worker": {"replicas": self.workers}}
        strategy = "Mirrored" if self.devices > 1 else "MultiWorkerMirrored"
        if self.servers:
            strategy, roles = "ParameterServer", roles | {"chief": {}, "ps": {"replicas": self.servers}}
        variables = {
            "TRIAL": json.dumps(asdict(self)),
            "PYTHONPATH": str(_SCRIPTS / "lean"),
            "TF_NUM_INTRAOP_THREADS": "1",
            "OMP_NUM_THREADS": "1",
        }
        return launch.manifest(
            strategy=strategy,
            roles=roles,
            command=[sys.executable, str(_SCRIPTS / "faulty.py")],
            env=[{"name": name, "value": value} for name, value in variables.items()],
            exchange={"method": self.method},
            runPolicy={"activeDeadlineSeconds": self.deadline, "backoffLimit": 0},
        )


class RunError(Exception):
    pass


def run(trials: Sequence[Trial], reports: Reports) -> None:
    """Makes those that `reports` lacks. One that fails is printed and left out, and the others go on.

    No two use a core at once: one that hangs is left to wait for its deadline while the next begins.
    """
    wanted = list({each.name: each for each in trials if each.name not in reports}.values())

    def make(trial: Trial, core: int | None = None, folder: Path | None = None) -> None:
        with tempfile.TemporaryDirectory() as own:
            try:
                reports.add(trial.name, _run(trial, folder or Path(own), core))
            except RunError as error:
                print(error, file=sys.stderr)

    def in_turn(queue: Iterator[Trial], core: int | None) -> None:
        for trial in queue:
            make(trial, core)

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(wanted) + 2) as threads:
        waiting = []
        for trial in (each for each in wanted if each.hangs):
            folder = Path(tempfile.mkdtemp(dir=scratch))
            waiting.append(threads.submit(make, trial, None, folder))
            wait_until(
                lambda idle=folder / "idle": idle.exists() or waiting[-1].done(),
                f"{trial.name} to hang",
                timeout=2 * trial.deadline,
            )
        narrow = iter([each for each in wanted if each.takes_one_core])
        list(threads.map(partial(in_turn, narrow), sorted(os.sched_getaffinity(0))[:2]))
        in_turn((each for each in wanted if not each.takes_one_core and not each.hangs), None)
        for each in waiting:
            each.result()


def _run(trial: Trial, folder: Path, core: int | None) -> Report:
    file = folder / "job.json"
    file.write_text(json.dumps(trial.manifest()))
    return run_file(
        trial.name, file, megabits=trial.megabits, quota=trial.quota, core=core, may_fail=trial.hangs
    )


def run_file(
    name: str,
    file: Path,
    *,
    megabits: int | None = None,
    quota: float | None = None,
    core: int | None = None,
    path: Path | None = None,
    may_fail: bool = False,
) -> Report:
    """`path` is the folder of the `python` that trains."""
    started, setup = time.monotonic(), ["ip link set lo up"]
    if core is not None:
        setup.append(f"taskset --pid --cpu-list {core} $$")
    if megabits:
        setup.append(f"tc qdisc add dev lo root tbf rate {megabits}mbit burst 128kb latency 200ms")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if quota:
            group = f"disttrain-diagnosis-{os.getpid()}-{core}"
            stack.enter_context(cgroups.subtree(group, []))
            setup.append(f"echo $$ > {_limited(group, quota)}/cgroup.procs")
        search = os.pathsep.join([str(path or Path(sys.executable).parent), os.environ["PATH"]])
        done = subprocess.run(
            [
                *("unshare", "--net", "sh", "-ec", "; ".join([*setup, 'exec "$@"']), "sh"),
                *(launch.DISTTRAIN, "run", file, "--report", scratch / "report.json", "--log-dir", scratch),
            ],
            env=os.environ | {"PATH": search, "NO_GCE_CHECK": "true", "GCE_METADATA_IP": "127.0.0.1:9"},
            capture_output=True,
            text=True,
        )
        if (done.returncode and not may_fail) or not (scratch / "report.json").exists():
            raise RunError(f"{name} failed:\n{done.stdout[-3000:]}{done.stderr}")
        print(f"{time.monotonic() - started:3.0f} s  {name}", file=sys.stderr)
        return Report.model_validate_json((scratch / "report.json").read_text())


def _limited(group: str, cpus: float) -> Path:
    microseconds, mount = int(cpus * _PERIOD_MICROSECONDS), Path("/sys/fs/cgroup")
    if (mount / "cgroup.controllers").exists():
        folder = mount / group / "job"
        folder.mkdir()
        (folder / "cpu.max").write_text(f"{microseconds} {_PERIOD_MICROSECONDS}")
    else:
        folder = mount / "cpu" / group
        (folder / "cpu.cfs_quota_us").write_text(str(microseconds))
    return folder
