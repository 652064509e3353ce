"""What every test shares: a quiet TensorFlow, and one real control plane for the whole run."""

import os

import pytest

from tests.harness import control_plane as control_planes

# Without both of these, TensorFlow calls a cloud's metadata address.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["GCE_METADATA_IP"] = "127.0.0.1:9"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark tests by the fixtures that they use, before `-m` and xdist select among them."""
    for item in items:
        for fixture, marker in (("control_plane", "control_plane"), ("cluster", "nodes")):
            if fixture in item.fixturenames:
                item.add_marker(marker)
        item.add_marker(pytest.mark.xdist_group("nodes" if item.get_closest_marker("nodes") else "rest"))


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with control_planes.running(tmp_path_factory.mktemp("control-plane")) as admin:
        yield admin
