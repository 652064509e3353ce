"""`disttrain operator`."""

import asyncio
import logging

import click

from disttrain.cli import options
from disttrain.kube.objects import DEFAULT_CLUSTER_DOMAIN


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
@click.option(
    "--cluster-domain", default=DEFAULT_CLUSTER_DOMAIN, show_default=True, help="The cluster's DNS domain."
)
@options.context
@click.option("-v", "--verbose", is_flag=True, help="Also log every reading that fails.")
def operator(
    metrics_port: int,
    metrics_address: str | None,
    scrape_interval: float,
    cluster_domain: str,
    context: str | None,
    verbose: bool,
) -> None:
    """Run the operator, in a pod or against KUBECONFIG."""
    from disttrain.kube.operator import operate

    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level=logging.WARNING)
    logging.getLogger("disttrain").setLevel(logging.DEBUG if verbose else logging.INFO)
    asyncio.run(
        operate(
            context=context,
            metrics_address=metrics_address,
            metrics_port=metrics_port,
            scrape_seconds=scrape_interval,
            cluster_domain=cluster_domain,
        )
    )
