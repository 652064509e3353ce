"""What the operator costs at scale, beside Kubernetes' Job controller (Indexed Jobs, QPS 1000).

Every measurement has a fresh control plane with no nodes, and pods that no scheduler takes. The time runs
from the first job's creation until all pods exist. Takes about 6 minutes.
"""

import argparse
import asyncio
import os
import resource
import sys
import tempfile
import time
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
from prometheus_client.parser import text_string_to_metric_families

from disttrain.kube.api import JOBS, Api, connect, path_of
from tests.harness import control_plane
from tests.harness.admin import Admin
from tests.harness.checkout import ROOT
from tests.harness.daemons import Daemons, free_ports
from tests.harness.jobs import document
from tests.harness.launch import DISTTRAIN
from tests.harness.waiting import wait_until

PODS = path_of("pods", "default")
UNSCHEDULED = {"schedulerName": "nobody"}
SCRAPE_SECONDS = 10
_SERVERS = ("kube-apiserver", "etcd")
_WRITTEN = {"pods", "services", "configmaps", "jobs", JOBS}


class Stage(NamedTuple):
    admin: Admin
    daemons: Daemons
    controller: psutil.Process


@contextmanager
def stage(ours: bool) -> Iterator[Stage]:
    with (
        tempfile.TemporaryDirectory() as folder,
        control_plane.running(Path(folder, "plane")) as admin,
        Daemons(Path(folder, "daemons")) as daemons,
    ):
        os.environ["KUBECONFIG"] = str(admin.kubeconfig)
        if ours:
            admin.install_crd()
            # Until it has found the new kind, the garbage collector asks for each pod's owner.
            wait_until(lambda: samples(admin, "apiserver_longrunning_requests", {JOBS}), "the collector")
            flags = ["--metrics-address=127.0.0.1", f"--metrics-port={free_ports(1)[0]}"]
            started = daemons.start(
                "operator", DISTTRAIN, "operator", *flags, f"--scrape-interval={SCRAPE_SECONDS}"
            )
            daemons.wait_until(lambda: "Watching" in daemons.log("operator"), "the operator")
            controller = psutil.Process(started.pid)
        else:
            [controller] = (
                each for each in psutil.Process().children() if each.name().startswith("kube-controller")
            )
        time.sleep(3)
        yield Stage(admin, daemons, controller)


def indexed_job(name: str, size: int) -> dict:
    container = {"name": "trainer", "image": "localhost/trainer:1", "command": ["python", "train.py"]}
    template = {"spec": UNSCHEDULED | {"restartPolicy": "Never", "containers": [container]}}
    spec = {"completionMode": "Indexed", "completions": size, "parallelism": size, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


async def in_turn(calls: Iterable[Awaitable]) -> None:
    async def work(queue):
        for call in queue:
            await call

    queue = iter(calls)
    await asyncio.gather(*(work(queue) for _ in range(8)))


async def launch(api: Api, ours: bool, jobs: int, size: int, **spec) -> float:
    """Seconds until all pods exist."""

    def create(name):
        if not ours:
            return api.create("/apis/batch/v1/namespaces/default/jobs", indexed_job(name, size))
        job = document(name, {"worker": size}, template={"spec": UNSCHEDULED}, **spec)
        return api.create(path_of(JOBS, "default"), job)

    started = time.monotonic()
    await in_turn(create(f"job-{number}") for number in range(jobs))
    while True:
        page = await api.get(PODS, limit=1)
        if len(page["items"]) + page["metadata"].get("remainingItemCount", 0) >= jobs * size:
            return time.monotonic() - started
        await asyncio.sleep(0.1)


def samples(admin: Admin, metric: str, resources: set[str]) -> list:
    text = admin.kubectl("get", "--raw", "/metrics").stdout
    lines = "\n".join(each for each in text.splitlines() if each.startswith(metric))
    found = (each for family in text_string_to_metric_families(lines) for each in family.samples)
    return [each for each in found if each.labels["resource"] in resources]


def writes(admin: Admin) -> float:
    requests = samples(admin, "apiserver_request_total", _WRITTEN)
    return sum(each.value for each in requests if each.labels["verb"] not in ("GET", "LIST", "WATCH"))


def cpu_seconds(*processes: psutil.Process) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in processes)


def peak_mebibytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


async def creation(ours: bool, jobs: int, size: int) -> None:
    with stage(ours) as (admin, _, controller):
        async with connect() as api:
            servers = [each for each in psutil.Process().children() if each.name() in _SERVERS]
            written, used, served = writes(admin), cpu_seconds(controller), cpu_seconds(*servers)
            seconds = await launch(api, ours, jobs, size)
            used, served = cpu_seconds(controller) - used, cpu_seconds(*servers) - served
            written = writes(admin) - written - jobs
            await asyncio.sleep(3)
            settled = writes(admin)
            await asyncio.sleep(SCRAPE_SECONDS + 1 if ours and jobs >= 1000 else 0)
            idle = f"{writes(admin) - settled:.0f}" if ours and jobs >= 1000 else ""
        print(
            f"| {'DistTrain' if ours else 'Job controller'} | {jobs:,} | {size:,} | {seconds:.1f} "
            f"| {used:.1f} | {served:.1f} | {peak_mebibytes(controller):.0f} "
            f"| {written / jobs:.1f} | {idle} |",
            flush=True,
        )


async def scraping(jobs: int, size: int) -> None:
    [port] = free_ports(1)
    container = {"name": "trainer", "state": {"running": {}}, "image": "", "imageID": ""}
    running = {"status": {"phase": "Running", "podIP": "127.0.0.1", "containerStatuses": [container]}}
    with stage(ours=True) as (_, daemons, operator):
        daemons.start(
            "stand-ins",
            sys.executable,
            "-m",
            "benchmarks.stand_ins",
            port,
            env=os.environ | {"PYTHONPATH": str(ROOT)},
        )
        async with connect() as api:
            await launch(api, True, jobs, size, port=port - 1)
            names = [each["metadata"]["name"] for each in (await api.items(PODS))[0]]
            await in_turn(api.patch(f"{PODS}/{name}/status", running) for name in names)
            await asyncio.sleep(2 * SCRAPE_SECONDS)
            used = cpu_seconds(operator)
            await asyncio.sleep(3 * SCRAPE_SECONDS)
            share = (cpu_seconds(operator) - used) / (3 * SCRAPE_SECONDS)
            stored, _ = await api.items(path_of(JOBS, "default"))
        assert all(each["status"]["progress"]["steps"] for each in stored)
        print(f"\nReading {jobs} jobs of {size} every {SCRAPE_SECONDS} s: {share:.2f} of a core, ", end="")
        print(f"{peak_mebibytes(operator):.0f} MiB")


async def main() -> None:
    parts = {"jobs": [(1000, 4)], "growth": [(100, 4), (1, 64), (1, 1024)], "scraping": []}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)}")
    chosen = parser.parse_args().parts
    if unknown := set(chosen) - parts.keys():
        parser.error(f"no part is named {min(unknown)}; choose from {', '.join(parts)}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print("| | jobs | pods each | seconds | its CPU seconds | those of the API server and etcd ", end="")
    print("| peak MiB | writes a job | writes while idle |\n|---|" + "--:|" * 8)
    for jobs, size in (shape for part in chosen for shape in parts[part]):
        for ours in (True, False):
            await creation(ours, jobs, size)
    if "scraping" in chosen:
        await scraping(500, 4)


if __name__ == "__main__":
    asyncio.run(main())
