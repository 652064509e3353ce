"""The CRD, on a real API server."""

import json
import subprocess

import pytest
from hypothesis import HealthCheck, given, seed, settings

from disttrain.errors import InputError
from disttrain.spec import crd
from disttrain.spec.names import MAX_NAME_LENGTH
from disttrain.spec.parse import parse_job
from tests.harness.checkout import CHART, ROOT
from tests.harness.jobs import document, shapes


@pytest.fixture(scope="module")
def admin(control_plane):
    control_plane.install_crd()
    return control_plane


def dry_run(admin, manifest) -> subprocess.CompletedProcess:
    return admin.apply(manifest, "--dry-run=server", "--output=json", check=False)


@pytest.mark.parametrize("path", [ROOT / "manifests/crd.yaml", CHART / "definitions/crd.yaml"])
def test_the_committed_crd_is_current(path):
    assert path.read_text() == crd.render(), "run `make generate`"


def test_every_field_has_a_description():
    def undescribed(node, path):
        for name, each in node.get("properties", {}).items():
            if "description" not in each:
                yield f"{path}.{name}"
            yield from undescribed(each.get("items", each), f"{path}.{name}")

    assert list(undescribed(crd.schema(), "")) == [".apiVersion", ".kind", ".metadata"]


@pytest.mark.parametrize(
    ("manifest", "said"),
    [
        (document(roles={"worker": 2, "ps": 1}), "MultiWorkerMirrored hangs with a ps"),
        (document(roles={"chief": 2}), "one chief or master at most"),
        (document(roles={"worker": 0}), "no replica would train"),
        (document(roles={"wroker": 1}), "spec.roles.wroker"),
        (document(roles={"worker": 2048, "chief": 1}), "at most 2048 replicas"),
        (document("x" * (MAX_NAME_LENGTH + 1)), f"at most {MAX_NAME_LENGTH}"),
        (document("1st.job"), "start with a letter"),
        (document(env=[{"name": "TF_CONFIG", "value": "{}"}]), "TF_CONFIG is generated"),
        (document(roles={"worker": {"env": [{"name": "TF_CONFIG"}]}}), "TF_CONFIG is generated"),
        (document(image=None), "a pod needs an image"),
        (document(exchange={"method": "lowRank", "rank": 0}), "spec.exchange.rank"),
    ],
)
def test_kubectl_apply_refuses(admin, manifest, said):
    result = dry_run(admin, manifest)
    assert result.returncode != 0
    assert said in result.stderr


def test_the_server_fills_in_the_models_defaults(admin):
    stored = json.loads(dry_run(admin, document(roles={"worker": {}})).stdout)
    assert stored["spec"] == parse_job(document(roles={"worker": {}})).spec.to_json()


def test_the_server_and_the_command_line_refuse_the_same_shapes(admin):
    manifests = []

    @seed(1)
    @settings(max_examples=250, database=None, suppress_health_check=list(HealthCheck))
    @given(shapes())
    def collect(manifest):
        manifests.append(manifest | {"metadata": {"name": f"shape-{len(manifests)}"}})

    collect()
    everything = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    result = admin.kubectl("create", "--dry-run=server", "-oname", "-f-", input=everything, check=False)
    accepted = set()
    for manifest in manifests:
        try:
            accepted.add(parse_job(manifest).name)
        except InputError as error:
            assert str(error).splitlines()[0].partition(": ")[2] in result.stderr
    assert {line.rpartition("/")[2] for line in result.stdout.split()} == accepted
    assert 30 < len(accepted) < len(manifests) - 30


@pytest.mark.parametrize(
    ("change", "allowed"),
    [
        ({"suspend": False, "runPolicy": {"backoffLimit": 2}}, True),
        ({"roles": {"worker": {"replicas": 3}}}, True),
        ({"roles": {"worker": {"replicas": 3, "gpus": 1}}}, False),
        ({"roles": {"chief": {}}}, False),
        ({"template": {"spec": {"nodeName": "b"}}}, False),
        ({"batchSize": 8}, False),
    ],
)
def test_only_suspend_the_run_policy_and_the_workers_can_change(admin, change, allowed):
    admin.apply(document("fixed", suspend=True, template={"spec": {"nodeName": "a"}}))
    patch = json.dumps({"spec": change})
    result = admin.kubectl("patch", "dtj/fixed", "--dry-run=server", "--type=merge", "-p", patch, check=False)
    admin.kubectl("delete", "dtj/fixed")
    assert (result.returncode == 0) is allowed
    assert allowed or "cannot change once the job exists" in result.stderr
