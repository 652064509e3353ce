"""Real training runs with faults in them. A run's report is saved, and the run is never made twice.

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

from disttrain.spec.report import Report
from tests.harness import launch
from tests.harness.checkout import ROOT
from tests.harness.cluster import cgroups

SAVED = ROOT / ".disttrain" / "benchmarks" / "diagnosis"
_SCRIPT = Path(__file__).parent / "scripts" / "faulty.py"
_PERIOD_MICROSECONDS = 100_000


@dataclass(frozen=True)
class Trial:
    model: str
    batch: int
    steps: int = 40
    style: str = "loop"
    workers: int = 1
    devices: int = 1
    servers: int = 0
    faults: dict[str, float] = field(default_factory=dict)
    megabits: int | None = None
    """A second, shared by both directions."""
    quota: float | None = None
    method: str = "native"
    deadline: int = 120
    repeat: int = 0

    @property
    def name(self) -> str:
        plain = asdict(Trial(self.model, 0))
        changed = {key: value for key, value in asdict(self).items() if value != plain[key]}
        return ",".join([self.model, *(f"{k}={v}" for k, v in (changed.pop("faults", {}) | changed).items())])

    @property
    def takes_one_core(self) -> bool:
        return (self.workers, self.devices, self.servers) == (1, 1, 0)

    def manifest(self) -> dict[str, Any]:
        roles = {"worker": {"replicas": self.workers}}
        strategy = "Mirrored" if self.devices > 1 else "MultiWorkerMirrored"
        if self.servers:
            strategy, roles = "ParameterServer", roles | {"chief": {}, "ps": {"replicas": self.servers}}
        variables = {"TRIAL": json.dumps(asdict(self)), "TF_NUM_INTRAOP_THREADS": "1", "OMP_NUM_THREADS": "1"}
        return launch.manifest(
            strategy=strategy,
            roles=roles,
            command=[sys.executable, str(_SCRIPT)],
            env=[{"name": name, "value": value} for name, value in variables.items()],
            exchange={"method": self.method},
            runPolicy={"activeDeadlineSeconds": self.deadline},
        )


def saved(name: str) -> Report | None:
    file = SAVED / f"{name}.json"
    return Report.model_validate_json(file.read_text()) if file.exists() else None


def run(trials: Sequence[Trial], stop: float) -> None:
    """Those that take one core run two at a time. None starts after `stop`, a monotonic time."""

    def in_turn(queue: Iterator[Trial], core: int | None) -> None:
        for trial in queue:
            if time.monotonic() < stop and not saved(trial.name):
                _run(trial, core)

    narrow = iter([each for each in trials if each.takes_one_core])
    with ThreadPoolExecutor() as lanes:
        list(lanes.map(partial(in_turn, narrow), sorted(os.sched_getaffinity(0))[:2]))
    in_turn((each for each in trials if not each.takes_one_core), None)


def _run(trial: Trial, core: int | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "job.json"
        file.write_text(json.dumps(trial.manifest()))
        fails = bool({"hang", "short_shard"} & trial.faults.keys())
        run_file(trial.name, file, megabits=trial.megabits, quota=trial.quota, core=core, may_fail=fails)


def run_file(
    name: str,
    file: Path,
    *,
    megabits: int | None = None,
    quota: float | None = None,
    core: int | None = None,
    path: Path | None = None,
    may_fail: bool = False,
) -> None:
    """`path` is the folder of the `python` that trains."""
    print(f"Running {name}", file=sys.stderr)
    SAVED.mkdir(parents=True, exist_ok=True)
    setup = ["ip link set lo up"]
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
        if done.returncode > may_fail:
            raise SystemExit(f"{name} failed:\n{done.stdout[-3000:]}{done.stderr}")
        (SAVED / f"{name}.json").write_text((scratch / "report.json").read_text())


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
