"""The chart, as Helm and a real API server see it."""

import yaml

import disttrain
from tests.harness.checkout import CHART


def test_the_chart_has_the_packages_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == disttrain.__version__


def test_values_that_are_missing_or_mistyped_are_named(control_plane):
    assert "--set image.repository=" in control_plane.helm("template", CHART, check=False).stderr
    mistyped = control_plane.helm("template", CHART, "--set=image.repository=x,metrics.prot=1", check=False)
    assert "'prot' not allowed" in mistyped.stderr


def test_the_operator_meets_the_restricted_pod_security_standard(control_plane):
    namespace = control_plane.create_namespace("restricted")
    control_plane.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/warn=restricted")
    values = "--set=image.repository=localhost/operator,priorityClassName=high,nodeSelector.pool=system"
    objects = control_plane.helm("template", "disttrain", CHART, "--namespace", namespace, values).stdout

    result = control_plane.kubectl(
        "create", "--filename=-", "--dry-run=server", "--warnings-as-errors", input=objects
    )
    assert "deployment.apps/disttrain created" in result.stdout


def test_the_operator_can_neither_read_secrets_nor_change_jobs(cluster):
    def can(verb, resource):
        account = "--as=system:serviceaccount:disttrain-system:disttrain"
        return cluster.kubectl("auth", "can-i", verb, resource, account, check=False).stdout.strip()

    assert can("create", "pods") == "yes"
    assert {can("get", "secrets"), can("list", "configmaps"), can("patch", "disttrainjobs")} == {"no"}
