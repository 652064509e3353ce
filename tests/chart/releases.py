"""A Helm release on a control plane with no nodes. The tests play the kubelet of its pods."""

import json
import uuid
from pathlib import Path

from tests.harness.admin import Admin
from tests.harness.checkout import CHART

CRD = "crd/disttrainjobs.disttrain.dev"
OPERATORS = "--selector=app.kubernetes.io/name=disttrain"
_READY = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}


def new_namespace(admin: Admin) -> str:
    return admin.create_namespace(f"test-{uuid.uuid4().hex[:8]}")


def is_ready(pod: dict) -> bool:
    return pod["status"]["phase"] == "Running"


def make_ready(admin: Admin, pod: dict) -> None:
    patch = json.dumps({"status": {"phase": "Running", "conditions": [_READY]}})
    where = (pod["metadata"]["name"], "--namespace", pod["metadata"]["namespace"])
    admin.kubectl("patch", "pod", *where, "--subresource=status", "--patch", patch, check=False)


class Release:
    """The release `disttrain`, in a new namespace."""

    def __init__(self, admin: Admin):
        self.admin = admin
        self.namespace = new_namespace(admin)
        self.account = f"system:serviceaccount:{self.namespace}:disttrain"

    def install(self, *arguments, chart: Path = CHART, **options):
        image = "--set=image.repository=localhost/operator,dashboards.enabled=false"
        return self.helm("install", "disttrain", chart, image, *arguments, **options)

    def upgrade(self, *arguments, chart: Path = CHART, **options):
        return self.helm("upgrade", "disttrain", chart, *arguments, **options)

    def helm(self, *arguments, **options):
        return self.admin.helm(*arguments, "--namespace", self.namespace, **options)

    def get(self, *arguments) -> dict:
        return self.admin.get(*arguments, "--namespace", self.namespace)

    def deployment(self) -> dict:
        return self.get("deployment/disttrain")["spec"]

    def arguments(self) -> list[str]:
        return self.deployment()["template"]["spec"]["containers"][0]["args"]

    def pods(self) -> list[dict]:
        return self.get("pods", OPERATORS)["items"]
