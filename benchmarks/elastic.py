"""What a lost worker costs under DataParallel, and what being ready for one costs. Needs root.

Every job runs in a network namespace of its own that has only loopback. docs/benchmarks.md has the method.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks import link, paired
from benchmarks.contest import SCRIPTS, Contender, Runner
from tests.harness.launch import DISTTRAIN, manifest
from tests.harness.stacks import stack_bin
from tests.harness.waiting import wait_until

SCRIPT = SCRIPTS / "plain_cnn.py"
HOSTS = ("127.0.0.1", "127.0.0.2", "127.0.0.3")
WORKERS = ("worker-0", "worker-1", "worker-2")
WARM_UP_STEPS = 12
"""More than a start must take for its end not to count as a crash loop."""
_PATIENCE_SECONDS = 300


class Step(NamedTuple):
    pid: int
    number: int
    time: float


class Job:
    """A started job, whose workers note their steps in `folder`."""

    def __init__(self, folder: Path, launcher: subprocess.Popen[bytes]) -> None:
        self.folder, self.launcher = folder, launcher

    def steps(self, worker: str, since: float = 0) -> list[Step]:
        file = self.folder / worker
        rows = (line.split() for line in (file.read_text() if file.exists() else "").split("\n")[:-1])
        steps = (Step(int(pid), int(number), float(ended)) for pid, number, ended in rows)
        return [step for step in steps if step.time > since]

    def await_steps(self, workers: Sequence[str], count: int, since: float = 0) -> None:
        def have_stepped() -> bool:
            if self.launcher.poll() is not None:
                raise RuntimeError(f"The job exited with {self.launcher.returncode}.")
            return all(len(self.steps(worker, since)) >= count for worker in workers)

        wait_until(have_stepped, f"{count} steps of {', '.join(workers)}", _PATIENCE_SECONDS)

    def process(self, worker: str) -> psutil.Process:
        return psutil.Process(self.steps(worker)[-1].pid)

    def kill(self, worker: str) -> float:
        """Returns the time."""
        self.process(worker).kill()
        return time.time()

    def finish(self) -> dict[str, Any]:
        """Returns the report."""
        (self.folder / "stop").touch()
        if self.launcher.wait(_PATIENCE_SECONDS):
            raise RuntimeError(f"The job exited with {self.launcher.returncode}.")
        report: dict[str, Any] = json.loads((self.folder / "report.json").read_text())
        return report


@contextmanager
def started(command: Sequence[Any], folder: Path, env: Mapping[str, Any]) -> Iterator[Job]:
    variables = {"NO_GCE_CHECK": "true", "GCE_METADATA_IP": "127.0.0.1:9", **env}
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    # Horovod gives up a host with its worker, so each worker needs an address of its own.
    setup = ["ip link set lo up", *(f"ip address add {host}/8 dev lo" for host in HOSTS[1:])]
    with link.namespace() as holder, (folder / "launcher.log").open("w") as log:
        inside = ["nsenter", f"--target={holder}", "--net", "--uts"]
        subprocess.run([*inside, "sh", "-ec", "; ".join([*setup, "hostname localhost"])], check=True)
        launcher = subprocess.Popen([*inside, *command], cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            yield Job(folder, launcher)
        except Exception as error:
            for file in sorted(folder.glob("*.log")):
                error.add_note(f"{file.name}:\n{file.read_text(errors='replace')[-2000:]}")
            raise
        finally:
            descendants = psutil.Process(launcher.pid).children(True) if launcher.poll() is None else []
            for process in (launcher, *descendants):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            launcher.wait()


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def disttrain_run(
    folder: Path, workers: int, env: Mapping[str, Any], arguments: Sequence[Path] = (SCRIPT,), **spec: Any
) -> Iterator[Job]:
    command = [sys.executable, *map(str, arguments)]
    job = manifest(command=command, roles={"worker": {"replicas": workers}}, **spec)
    (folder / "job.json").write_text(json.dumps(job))
    options = ("--quiet", "--report", "report.json", "--log-dir", folder)
    with started([DISTTRAIN, "run", "job.json", *options], folder, env) as running:
        yield running


@contextmanager
def horovodrun(folder: Path, env: Mapping[str, Any]) -> Iterator[Job]:
    tools, discovery = stack_bin("tf215", optimised=True), folder / "hosts.sh"
    discovery.write_text("#!/bin/sh\n" + "".join(f"echo {host}:1\n" for host in HOSTS))
    discovery.chmod(0o755)
    sizes = ("--num-proc", str(len(HOSTS)), "--min-num-proc", str(len(HOSTS) - 1))
    hosts = ("--gloo", "--network-interfaces", "lo", "--host-discovery-script", discovery)
    script = (tools / "python", SCRIPTS / "plain_cnn_horovod.py")
    with started([tools / "horovodrun", *sizes, *hosts, *script], folder, env) as running:
        yield running


def elastic(workers: int) -> dict[str, Any]:
    return {"strategy": "DataParallel", "elastic": {"minWorkers": workers - 1}}


def recovery(options: argparse.Namespace) -> list[str]:
    """Seconds from the kill of one of three workers until both others have ended their next step."""
    restarting = {
        "strategy": "MultiWorkerMirrored",
        "checkpoint": {"folder": "saved", "intervalSeconds": 1},
        "runPolicy": {"backoffLimit": 1},
    }
    contenders = {
        "DataParallel": partial(disttrain_run, workers=3, **elastic(3)),
        "restart in place": partial(disttrain_run, workers=3, **restarting),
        "elastic Horovod": horovodrun,
    }
    names = list(contenders)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(options.rounds):
        for name in names[turn % 3 :] + names[: turn % 3]:
            with scratch() as folder, contenders[name](folder, env={"BATCH": 96, "FOLDER": folder}) as job:
                seconds[name].append(_time_to_next_step(job, victim=WORKERS[0 if turn % 2 else -1]))
            print(f"{name}: {seconds[name][-1]:.2f} s", file=sys.stderr)

    ours, restart, horovod = medians = [statistics.median(seconds[name]) for name in names]
    print("| | seconds to the survivors' next step | over DataParallel's |\n|---|--:|--:|")
    for name, median in zip(names, medians, strict=True):
        spread = f"{min(seconds[name]):.2f} to {max(seconds[name]):.2f}"
        print(f"| {name} | {median:.2f} ({spread}) | {median / ours:.1f} |")
    return _missed(
        {
            "survivors step within 2 s of every kill": max(seconds["DataParallel"]) <= 2,
            "5 times sooner than after a restart in place": restart >= 5 * ours,
            "no later than Horovod's": ours <= horovod,
        }
    )


def _time_to_next_step(job: Job, victim: str) -> float:
    job.await_steps(WORKERS, 50)
    survivors = [worker for worker in WORKERS if worker != victim]
    killed = job.kill(victim)
    job.await_steps(survivors, 2, since=killed)
    ends = []
    for worker in survivors:
        first, second = (step.time for step in job.steps(worker, killed)[:2])
        # The victim may have done its part of the step in flight. The next step is the one after the pause.
        ends.append(first if first - killed > second - first else second)
    return max(ends) - killed


def goodput(options: argparse.Namespace) -> list[str]:
    """Two workers, killed in turn, in the middle of each interval."""
    workers, interval = WORKERS[:2], options.kill_every
    with (
        scratch() as folder,
        disttrain_run(folder, 2, {"BATCH": 1024, "EPOCH": 60, "FOLDER": folder}, **elastic(2)) as job,
    ):
        job.await_steps(workers, WARM_UP_STEPS)
        begun, kills = time.time(), []
        for number in range(max(round(60 * options.minutes / interval), 1)):
            time.sleep(max(begun + (number + 0.5) * interval - time.time(), 0))
            kills.append(job.kill(workers[number % 2]))
            job.await_steps(workers, WARM_UP_STEPS, since=kills[-1])
        time.sleep(max(begun + len(kills) * interval - time.time(), 0))
        report, noted = job.finish(), [job.steps(worker) for worker in workers]

    ends = {step.number: step.time for steps in noted for step in steps}
    times = sorted(end for end in ends.values() if end > begun)
    calm = [
        later - earlier
        for earlier, later in pairwise(times)
        if any(kill - interval / 2 < earlier and later < kill for kill in kills)
    ]
    pace = (len(times) - 1) * statistics.mean(calm) / (times[-1] - times[0])
    repeated = sum(later.number <= earlier.number for steps in noted for earlier, later in pairwise(steps))
    print("| kills | steps | steps lost | goodput | steps over those at the undisturbed pace |")
    print("|--:|--:|--:|--:|--:|")
    counts = f"{len(kills)} | {report['steps']:,} | {report['stepsLost']}"
    print(f"| {counts} | {report['goodput']:.1%} | {pace:.1%} |")
    return _missed(
        {
            "goodput is at least 95%": report["goodput"] >= 0.95,
            "no step is lost": (report["stepsLost"], repeated, report["steps"]) == (0, 0, max(ends)),
        }
    )


def step(options: argparse.Namespace) -> list[str]:
    """Two workers with no faults. The three jobs stay up, and take turns of ten steps."""
    strategies = {
        "MultiWorkerMirrored": {"strategy": "MultiWorkerMirrored"},
        "control": {"strategy": "MultiWorkerMirrored"},
        "DataParallel": elastic(2),
    }
    common = {"exchange": {"method": options.exchange}, "runPolicy": {"stallSeconds": 0}}
    with ExitStack() as stack:
        turns = {
            name: stack.enter_context(_paced(name, options.batch, spec | common))
            for name, spec in strategies.items()
        }
        samples = paired.take_turns(turns, options.seconds)

    base = samples["MultiWorkerMirrored"]
    control, ours = (paired.ratio(samples[name], base) for name in ("control", "DataParallel"))
    print("| exchange | batch | rounds | MultiWorkerMirrored, ms a step | control | DataParallel |")
    print("|---|--:|--:|--:|--:|--:|")
    cells = (f"{1000 * statistics.median(base):.1f}", control.text(".3f"), ours.text(".3f"))
    print(f"| `{options.exchange}` | {options.batch} | {len(base)} |", " | ".join(cells), "|")
    return _missed({"a step is shown to be at most 3% slower": ours.high <= 1.03})


@contextmanager
def _paced(name: str, batch: int, spec: Mapping[str, Any]) -> Iterator[Callable[[], float]]:
    """Yields a function that has the job take a turn, and returns its seconds a step."""
    with ExitStack() as stack:
        folder = stack.enter_context(scratch())
        server = stack.enter_context(socket.create_server(str(folder / "pace"), family=socket.AF_UNIX))
        server.settimeout(_PATIENCE_SECONDS)
        arguments = (SCRIPTS / "paced.py", folder / "pace", SCRIPT)
        stack.enter_context(disttrain_run(folder, 2, {"BATCH": batch}, arguments, **spec))
        connections = [stack.enter_context(server.accept()[0]) for _ in range(2)]
        for connection in connections:
            connection.settimeout(_PATIENCE_SECONDS)
        runner = Runner(Contender(name, SCRIPT), [connection.makefile("rw") for connection in connections])
        runner.take(50)
        yield lambda: float(runner.take(10)["seconds"] / 10)


def leaks(options: argparse.Namespace) -> list[str]:
    """The last of three workers is killed whenever it has joined. The others are measured each time."""
    samples = []
    with (
        scratch() as folder,
        disttrain_run(folder, 3, {"BATCH": 6, "PAUSE": 0.1, "FOLDER": folder}, **elastic(3)) as job,
    ):
        job.await_steps(WORKERS, WARM_UP_STEPS)
        leader = job.process(WORKERS[0])
        watched = {
            "the leader": leader,
            "another worker": job.process(WORKERS[1]),
            "the leader's supervisor": leader.parent(),
            "`disttrain run`": psutil.Process(job.launcher.pid),
        }
        while 2 * len(samples) < options.resizes:
            job.await_steps(WORKERS, WARM_UP_STEPS, since=job.kill(WORKERS[-1]))
            samples.append({name: _usage(process) for name, process in watched.items()})
            print(f"{2 * len(samples)} resizes: {samples[-1]}", file=sys.stderr)
        report = job.finish()

    # The first tenth warms up. The second is held against the last.
    tenth, targets = max(len(samples) // 10, 1), {}
    print(f"| {report['resizes']} resizes | MiB | threads | sockets |\n|---|--:|--:|--:|")
    for name in watched:
        early, late = (
            Usage(*map(statistics.median, zip(*(sample[name] for sample in part), strict=True)))
            for part in (samples[tenth : 2 * tenth] or samples, samples[-tenth:])
        )
        print(f"| {name} |", " | ".join(f"{a:.0f} to {b:.0f}" for a, b in zip(early, late, strict=True)), "|")
        targets[f"{name} grows by at most 2% or 2 MiB, 2 threads and 2 sockets"] = (
            late.mebibytes <= max(1.02 * early.mebibytes, early.mebibytes + 2)
            and late.threads <= early.threads + 2
            and late.sockets <= early.sockets + 2
        )
    return _missed(targets | {"no step is lost": (report["stepsLost"], report["attempts"]) == (0, 1)})


class Usage(NamedTuple):
    mebibytes: float
    threads: float
    sockets: float


def _usage(process: psutil.Process) -> Usage:
    sockets = sum(file.is_socket() for file in Path(f"/proc/{process.pid}/fd").iterdir())
    return Usage(round(process.memory_info().rss / 2**20, 1), process.num_threads(), sockets)


def _missed(targets: Mapping[str, bool]) -> list[str]:
    return [target for target, is_met in targets.items() if not is_met]


PARTS = {part.__name__: part for part in (recovery, goodput, step, leaks)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--rounds", type=int, default=4, help="of recovery")
    parser.add_argument("--minutes", type=float, default=15, help="of goodput")
    parser.add_argument("--kill-every", type=float, default=60, metavar="SECONDS", help="in goodput")
    parser.add_argument("--seconds", type=float, default=130, help="of turns in step")
    parser.add_argument("--batch", type=int, default=64, help="in step")
    parser.add_argument("--exchange", default="exact", metavar="METHOD", help="in step")
    parser.add_argument("--resizes", type=int, default=100, help="in leaks")
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"there is no part named {unknown[0]}: choose from {', '.join(PARTS)}")
    if os.geteuid():
        parser.error("this benchmark needs root, to make network namespaces")
    if missed := [target for name in options.parts or PARTS for target in PARTS[name](options)]:
        sys.exit(f"Missed: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
