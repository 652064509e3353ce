"""`disttrain operator`."""

import asyncio
import re
import sys

import click

from disttrain.cli import log_format, options
from disttrain.kube.gpus import GpuDefaults
from disttrain.kube.site import Site


def _checked_namespaces(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> list[str]:
    for each in given:
        if not re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", each):
            raise click.BadParameter(f"{each!r} is no namespace's name; repeat the option for each one")
    return list(dict.fromkeys(given))


@click.command()
@click.option(
    "--metrics-port", type=options.PORT, default=8080, show_default=True, help="For /metrics and /healthz."
)
@click.option("--metrics-address", help="The address to serve them on. By default, every address.")
@click.option(
    "--scrape-interval",
    type=click.FloatRange(min=0.1),
    default=5,
    show_default=True,
    help="Seconds between two readings of the trainers.",
)
@click.option("--cluster-domain", default=Site.domain, show_default=True, help="The cluster's DNS domain.")
@options.gpu_defaults
@click.option(
    "--coscheduler",
    default=Site.coscheduler,
    show_default=True,
    help="The scheduler for `coscheduling` jobs.",
)
@click.option(
    "-n",
    "--namespace",
    "namespaces",
    multiple=True,
    callback=_checked_namespaces,
    help="Serve only this namespace, and need no rights beyond it. Repeat it for several.",
)
@click.option(
    "--leader-election/--no-leader-election",
    default=True,
    show_default=True,
    help="Act only while holding a Lease in the operator's own namespace, so that several may run.",
)
@click.option(
    "--log-format",
    "log_kind",
    type=click.Choice(["json", "text"]),
    help="By default text at a terminal, and otherwise JSON.",
)
@options.context
@click.option("-v", "--verbose", is_flag=True, help="Also log every reading that fails.")
def operator(
    metrics_port: int,
    metrics_address: str | None,
    scrape_interval: float,
    cluster_domain: str,
    gpu_defaults: GpuDefaults,
    coscheduler: str,
    namespaces: list[str],
    leader_election: bool,
    log_kind: str | None,
    context: str | None,
    verbose: bool,
) -> None:
    """Run the operator, in a pod or against KUBECONFIG."""
    from disttrain.kube.operator import operate

    log_format.configure(log_kind or ("text" if sys.stderr.isatty() else "json"), verbose=verbose)
    asyncio.run(
        operate(
            context=context,
            metrics_address=metrics_address,
            metrics_port=metrics_port,
            scrape_seconds=scrape_interval,
            site=Site(cluster_domain, gpu_defaults, coscheduler),
            leader_election=leader_election,
            namespaces=namespaces,
        )
    )
