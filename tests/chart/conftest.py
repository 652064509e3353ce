"""A control plane of this folder's own, since its tests install and delete the CRD."""

import json

import pytest

from tests.chart.releases import CRD, Release
from tests.harness import control_plane as control_planes


@pytest.fixture(scope="package")
def control_plane(tmp_path_factory):
    with control_planes.running(tmp_path_factory.mktemp("chart")) as admin:
        yield admin


@pytest.fixture
def admin(control_plane):
    """The cluster, without DistTrain. Namespaces stay, since they are slow to go."""
    yield control_plane
    for each in json.loads(control_plane.helm("list", "--all-namespaces", "--output=json").stdout):
        control_plane.helm("uninstall", each["name"], "--namespace", each["namespace"])
    control_plane.kubectl("delete", CRD, "--ignore-not-found")


@pytest.fixture
def release(admin):
    return Release(admin)
