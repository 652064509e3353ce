"""A real Prometheus on loopback that scrapes every second."""

import json
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.harness import tools
from tests.harness.daemons import Daemons, free_ports

_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Prometheus:
    url: str

    def query(self, promql: str) -> list[tuple[dict[str, str], float]]:
        """The labels and the present value of every series that matches."""
        parameters = urllib.parse.urlencode({"query": promql})
        with _without_proxy.open(f"{self.url}/api/v1/query?{parameters}", timeout=30) as response:
            return [(one["metric"], float(one["value"][1])) for one in json.load(response)["data"]["result"]]

    def value(self, promql: str) -> float | None:
        """The value of the only series that matches, or None while there is none."""
        if not (series := self.query(promql)):
            return None
        [(_, value)] = series
        return value

    def is_ready(self) -> bool:
        try:
            with _without_proxy.open(f"{self.url}/-/ready", timeout=30):
                return True
        except (urllib.error.URLError, ConnectionError):
            return False


def static_target(port: int) -> dict:
    return {"static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}


def annotated_services(kubeconfig: Path) -> dict:
    """Scrape what the `prometheus.io/scrape` and `prometheus.io/port` annotations of a Service ask for."""
    annotation = "__meta_kubernetes_service_annotation_prometheus_io"
    return {
        "kubernetes_sd_configs": [{"role": "endpoints", "kubeconfig_file": str(kubeconfig)}],
        "relabel_configs": [
            {"source_labels": [f"{annotation}_scrape"], "regex": "true", "action": "keep"},
            {
                "source_labels": ["__meta_kubernetes_pod_ip", f"{annotation}_port"],
                "separator": ":",
                "target_label": "__address__",
            },
        ],
    }


@contextmanager
def running(
    folder: Path, targets: dict, port: int | None = None, rules: Path | None = None
) -> Iterator[Prometheus]:
    """Yield a Prometheus that scrapes `targets`, from `static_target` or `annotated_services`."""
    address = f"127.0.0.1:{port or free_ports(1)[0]}"
    scrape = {"job_name": "disttrain", "scrape_interval": "1s", "honor_labels": True, **targets}
    ruled = {"global": {"evaluation_interval": "1s"}, "rule_files": [str(rules)]} if rules else {}
    with Daemons(folder) as daemons:
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape], **ruled}))
        daemons.start("prometheus", tools.path("prometheus"), f"--web.listen-address={address}")
        prometheus = Prometheus(f"http://{address}")
        daemons.wait_until(prometheus.is_ready, "Prometheus")
        yield prometheus
