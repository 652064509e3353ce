"""The commands that talk to a cluster."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, TypeVar

import click

from disttrain.cli import options
from disttrain.cli.manifests import read_jobs
from disttrain.kube import objects
from disttrain.spec.model import Json
from disttrain.spec.report import Phase
from disttrain.spec.status import Progress, Status

if TYPE_CHECKING:
    from disttrain.kube.client import Client

T = TypeVar("T")
_OPERATOR_PATIENCE_SECONDS = 15


def on_cluster(context: str | None, namespace: str | None, action: Callable[["Client"], Awaitable[T]]) -> T:
    from disttrain.kube.api import ApiError, connect, explained
    from disttrain.kube.client import Client

    async def connected() -> T:
        async with connect(context) as api:
            return await action(Client(api, namespace))

    try:
        return asyncio.run(connected())
    except ApiError as error:
        raise explained(error) from None


@click.command()
@options.file
@click.option("--wait", is_flag=True, help="Follow the job to its end, and exit with 1 if it fails.")
@options.namespace
@options.context
@options.text_or_json
def submit(file: str, wait: bool, namespace: str | None, context: str | None, output: str) -> None:
    """Create the job in FILE on the cluster."""
    jobs = read_jobs(file)
    for _, layout, notes in jobs:
        objects.check(layout)
        options.print_notes(notes)

    async def action(client: "Client") -> None:
        created = await client.submit([job for job, _, _ in jobs])
        for job in created:
            metadata = job["metadata"]
            click.echo(
                f"Created {metadata['name']} in namespace {metadata['namespace']}.", err=output == "json"
            )
        if wait:
            await _follow(client, created, output)
        elif output == "json":
            options.print_json(options.one_or_all([_row(job) for job in created]))

    on_cluster(context, namespace, action)


@click.command("list")
@click.option("-A", "--all-namespaces", is_flag=True, help="List the jobs of every namespace.")
@options.namespace
@options.context
@options.text_or_json
def list_jobs(all_namespaces: bool, namespace: str | None, context: str | None, output: str) -> None:
    """List the jobs on the cluster."""
    from disttrain.cli.display import table

    rows = [
        _row(job)
        for job in on_cluster(context, namespace, lambda client: client.jobs(everywhere=all_namespaces))
    ]
    if output == "json":
        options.print_json(rows)
    elif not rows:
        click.echo("There are no jobs.")
    else:
        columns = {"namespace": "NAMESPACE"} if all_namespaces else {}
        columns |= {"name": "NAME", "phase": "PHASE", "workers": "WORKERS", "steps": "STEP"}
        columns |= {"examplesPerSecond": "EXAMPLES/S"}
        cells = ([*(row[key] for key in columns), _age(row["created"])] for row in rows)
        click.echo(table([[*columns.values(), "AGE"], *cells]))


@click.command()
@click.argument("name")
@options.namespace
@options.context
@options.text_or_json
def watch(name: str, namespace: str | None, context: str | None, output: str) -> None:
    """Follow a job to its end and print its report. Exit with 1 if it fails."""

    async def action(client: "Client") -> None:
        await _follow(client, [await client.job(name)], output)

    on_cluster(context, namespace, action)


@click.command()
@click.argument("name")
@click.option("-r", "--replica", help="Such as worker-1. By default, the first.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing as the replica writes.")
@click.option("--tail", type=click.IntRange(min=0), help="Start this many lines from the end.")
@options.namespace
@options.context
def logs(
    name: str, replica: str | None, follow: bool, tail: int | None, namespace: str | None, context: str | None
) -> None:
    """Print the output of one of a job's replicas."""

    async def action(client: "Client") -> None:
        async for chunk in client.logs(name, replica, follow=follow, tail=tail):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()

    on_cluster(context, namespace, action)


@click.command()
@click.argument("name")
@options.namespace
@options.context
@options.text_or_json
def delete(name: str, namespace: str | None, context: str | None, output: str) -> None:
    """Delete a job, with its pods, their logs and its report."""
    on_cluster(context, namespace, lambda client: client.delete(name))
    if output == "json":
        options.print_json({"name": name, "deleted": True})
    else:
        click.echo(f"Deleted {name}.")


async def _follow(client: "Client", jobs: list[Json], output: str) -> None:
    from disttrain.cli.display import Display

    results: list[Status] = []
    for job in jobs:
        warn_at = time.monotonic() + _OPERATOR_PATIENCE_SECONDS
        with Display(to_stderr=output == "json") as display:
            async for status in client.follow(job):
                display.progress(status, status.progress or Progress())
                if not status.conditions and time.monotonic() > warn_at:
                    display.say(
                        "No operator has taken the job up. Check that DistTrain's operator is running."
                    )
                    warn_at = float("inf")
        display.summary(job["metadata"]["name"], status)
        results.append(status)
    if output == "json":
        documents = [each.report.to_document() if each.report else each.to_json() for each in results]
        options.print_json(options.one_or_all(documents))
    if any(each.phase is not Phase.SUCCEEDED for each in results):
        raise click.exceptions.Exit(1)


def _row(job: Json) -> Json:
    status = job.get("status", {})
    progress = status.get("progress", {})
    return {
        "namespace": job["metadata"]["namespace"],
        "name": job["metadata"]["name"],
        "strategy": job["spec"]["strategy"],
        "phase": status.get("phase", Phase.PENDING),
        "workers": status.get("workers"),
        "steps": progress.get("steps"),
        "examplesPerSecond": progress.get("examplesPerSecond"),
        "created": job["metadata"]["creationTimestamp"],
    }


def _age(created: str) -> str:
    seconds = max(int((datetime.now(UTC) - datetime.fromisoformat(created)).total_seconds()), 0)
    units = (("d", 86_400), ("h", 3600), ("m", 60))
    return next((f"{seconds // size}{unit}" for unit, size in units if seconds >= 2 * size), f"{seconds}s")
