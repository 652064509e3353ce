"""Training jobs that are started once and then take turns, so that the machine's drift falls on all alike."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from benchmarks.link import ADDRESSES, Link
from disttrain_trainer.protocol.exchange_settings import Settings
from tests.harness.checkout import ROOT
from tests.harness.stacks import stack_bin

SCRIPTS = Path(__file__).parent / "scripts"
PERIODS = 2
# TensorFlow uses it by itself only on some CPUs. Without it convolutions are so slow that they hide any link.
ONEDNN = {"TF_ENABLE_ONEDNN_OPTS": "1"}
_PATIENCE_SECONDS = 300
_ports = itertools.count(20000)


@dataclass(frozen=True)
class Contender:
    name: str
    script: Path
    method: str | None = "native"
    """None is the operator's default."""
    workers: int = 2
    # "tensorflow", "horovod", or "none" for workers that train side by side and exchange nothing.
    cluster: str = "tensorflow"
    stack: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)


@contextmanager
def launched(
    contender: Contender, link: Link, arguments: Sequence[Path], folder: Path
) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Run `python ARGUMENTS` under a supervisor on each host. Logs and final records go to `folder`."""
    python = stack_bin(contender.stack, optimised=True) / "python" if contender.stack else sys.executable
    port = next(_ports)
    with ExitStack() as stack:
        processes = []
        for host in range(contender.workers):
            command = [*link.on(host), sys.executable, "-m", "disttrain_trainer", "--", python, *arguments]
            log = stack.enter_context((folder / f"{host}.log").open("w"))
            environment = _environment(contender, host, port, folder)
            processes.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
            stack.callback(processes[-1].wait)
            # The supervisor takes its command with it.
            stack.callback(processes[-1].kill)
        try:
            yield processes
        except Exception as error:
            error.add_note(f"{contender.name} printed:\n{(folder / '0.log').read_text()[-2000:]}")
            raise


def _environment(contender: Contender, host: int, port: int, folder: Path) -> dict[str, str]:
    plan: dict[str, Any] = {
        "tuning": "auto",
        "cpus": 1,
        "exchange": {"method": contender.method or "exact", "byDefault": contender.method is None},
        "finalFile": str(folder / f"{host}.json"),
    }
    variables = {"NO_GCE_CHECK": "true", "GCE_METADATA_IP": "127.0.0.1:9", "STEPS": str(10**8)}
    if contender.cluster == "horovod":
        plan["strategy"] = "Horovod"
        plan["horovod"] = {"rendezvous": f"{ADDRESSES[0]}:{port}", "pod": host, "pods": contender.workers}
        variables["HOROVOD_GLOO_TIMEOUT_SECONDS"] = "3600"
    elif contender.cluster == "tensorflow" and contender.workers > 1:
        cluster = {"worker": [f"{address}:{port}" for address in ADDRESSES]}
        variables["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": host}})
    return {**os.environ, **variables, **ONEDNN, **contender.env, "DISTTRAIN_PLAN": json.dumps(plan)}


class Runner:
    """A started contender, which stands still between its turns."""

    def __init__(self, contender: Contender, workers: list[TextIO]) -> None:
        self.contender = contender
        self._workers = workers
        self._pids: list[int] = []
        self.start_seconds = 0.0
        """From its launch until the end of its first step."""
        self.sent_bytes = 0

    def take(self, steps: int) -> dict[str, Any]:
        """Return the slowest worker's answer, with `steps`."""
        self._signal(signal.SIGCONT)
        for worker in self._workers:
            print(steps, file=worker, flush=True)
        answers = [json.loads(worker.readline()) for worker in self._workers]
        self._pids = [answer.pop("pid") for answer in answers]
        self._signal(signal.SIGSTOP)
        self.sent_bytes = answers[0]["exchange"]["bytes"] or 0
        slowest = max(answers, key=lambda answer: answer["seconds"])
        return {**slowest, "steps": steps}

    def _signal(self, number: int) -> None:
        # An idle Horovod polls, which would slow whoever has the turn. TensorFlow needs its heartbeats.
        if self.contender.cluster == "horovod":
            for pid in self._pids:
                os.kill(pid, number)


@contextmanager
def started(contenders: Sequence[Contender], link: Link, warm_up: int) -> Iterator[list[Runner]]:
    """Start the contenders one after another, and have each take `warm_up` steps."""
    with ExitStack() as stack:
        runners = []
        for contender in contenders:
            folder, launch_time = Path(stack.enter_context(tempfile.TemporaryDirectory())), time.monotonic()
            server = stack.enter_context(socket.create_server(str(folder / "pace"), family=socket.AF_UNIX))
            server.settimeout(_PATIENCE_SECONDS)
            stack.enter_context(
                launched(contender, link, [SCRIPTS / "paced.py", folder / "pace", contender.script], folder)
            )
            connections = [stack.enter_context(server.accept()[0]) for _ in range(contender.workers)]
            for connection in connections:
                connection.settimeout(_PATIENCE_SECONDS)
            runners.append(Runner(contender, [connection.makefile("rw") for connection in connections]))
            runners[-1].take(1)
            runners[-1].start_seconds = time.monotonic() - launch_time
            runners[-1].take(warm_up - 1)
        yield runners


def take_turns(runners: Sequence[Runner], rounds: int, seconds: float) -> dict[str, list[dict[str, Any]]]:
    """Return each contender's turns, of about `seconds` each.

    Every other round runs backwards, which cancels a steady drift. The turns of `periodic` add up to exactly
    PERIODS periods, if `rounds` divides their steps.
    """
    turns: dict[str, list[dict[str, Any]]] = {runner.contender.name: [] for runner in runners}
    for number in range(rounds):
        for runner in reversed(runners) if number % 2 else runners:
            taken = turns[runner.contender.name]
            if runner.contender.method == "periodic":
                steps = PERIODS * Settings().period // rounds
            else:
                steps = max(1, round(seconds * taken[-1]["steps"] / taken[-1]["seconds"])) if taken else 1
            taken.append(runner.take(steps))
    return turns


def run_pieces(name: str, pieces: Mapping[str, Callable[[], Any]], chosen: Sequence[str]) -> dict[str, Any]:
    """Run the `chosen` pieces of a benchmark, or else those with no saved result, and return all results."""
    file = ROOT / ".disttrain" / "benchmarks" / f"{name}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    if unknown := set(chosen) - set(pieces):
        raise SystemExit(f"No piece is named {', '.join(sorted(unknown))}: choose from {', '.join(pieces)}.")
    results: dict[str, Any] = json.loads(file.read_text()) if file.exists() else {}
    for piece in chosen or [piece for piece in pieces if piece not in results]:
        print(f"Running {piece}", file=sys.stderr)
        results[piece] = pieces[piece]()
        file.write_text(json.dumps(results))
    print(f"Results are kept in {file}; delete it to measure afresh.", file=sys.stderr)
    return results
