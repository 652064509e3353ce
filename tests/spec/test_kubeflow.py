import copy
import json
import shlex
import subprocess

import pytest
import yaml

from disttrain.errors import InputError
from disttrain.spec.loading import load
from disttrain.topology import lay_out
from tests.harness.checkout import ROOT


def replica(count=1, restart=None, pod=None, **container):
    containers = [{"name": "tensorflow", "image": "example.com/train:1"} | container]
    pod = dict(pod or {})
    spec = {"containers": [*pod.pop("containers", []), *containers]} | pod
    return {"replicas": count, "restartPolicy": restart, "template": {"spec": spec}}


def variables(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def tfjob(roles, **spec):
    head = {"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "metadata": {"name": "old"}}
    return head | {"spec": {"tfReplicaSpecs": roles} | spec}


def mpijob(command, version="v1", launcher=None, worker=None, **spec):
    words = shlex.split(command) if isinstance(command, str) else command
    roles = {
        "Launcher": replica(command=words[:1], args=words[1:], **launcher or {}),
        "Worker": worker or replica(2),
    }
    head = {"apiVersion": f"kubeflow.org/{version}", "kind": "MPIJob", "metadata": {"name": "old"}}
    return head | {"spec": {"mpiReplicaSpecs": roles} | spec}


@pytest.fixture
def imported(tmp_path):
    def imported(document):
        (tmp_path / "old.json").write_text(json.dumps(document))
        (loaded,) = load(str(tmp_path / "old.json"))
        lay_out(loaded.job)
        return loaded

    return imported


@pytest.fixture
def convert(imported):
    def convert(document):
        loaded = imported(document)
        return loaded.job.to_manifest()["spec"], "\n".join(loaded.notes)

    return convert


VOLUMES = [{"name": "model", "persistentVolumeClaim": {"claimName": "model"}}]
SIDECAR = {"name": "proxy", "image": "example.com/proxy:1"}
VARIED = tfjob(
    {
        "PS": replica(
            2, pod={"volumes": VOLUMES}, image="example.com/ps:1", args=["--serve"], env=variables(A="1")
        ),
        "Worker": replica(
            3,
            "ExitCode",
            pod={"volumes": VOLUMES, "containers": [SIDECAR], "nodeSelector": {"pool": "gpu"}},
            command=["python", "train.py"],
            args=["--fast"],
            env=variables(A="1", B="$(A)2"),
            volumeMounts=[{"name": "model", "mountPath": "/model"}],
            resources={"limits": {"memory": "1Gi"}},
        ),
    },
    runPolicy={"backoffLimit": 2, "ttlSecondsAfterFinished": 0, "suspend": True},
)


def test_what_roles_share_is_said_once(convert):
    same = {"command": ["python", "train.py"], "ports": [{"name": "tfjob-port", "containerPort": 3333}]}
    gpus = {"limits": {"nvidia.com/gpu": "2", "cpu": 4}, "requests": {"nvidia.com/gpu": 2}}
    roles = {
        "worker": replica(2, pod={"volumes": VOLUMES}, env=variables(A="1", B="2"), resources=gpus, **same),
        "MASTER": replica(None, pod={"volumes": VOLUMES}, env=variables(A="1"), args=["--save"], **same),
    }
    assert convert(tfjob(roles)) == (
        {
            "strategy": "TFJob",
            "image": "example.com/train:1",
            "command": ["python", "train.py"],
            "env": variables(A="1"),
            "port": 3333,
            "roles": {
                "master": {"replicas": 1, "args": ["--save"]},
                "worker": {
                    "replicas": 2,
                    "gpus": 2,
                    "resources": {"limits": {"cpu": 4}},
                    "env": variables(B="2"),
                },
            },
            "template": {"spec": {"volumes": VOLUMES}},
            "runPolicy": {"cleanPodPolicy": "None"},
        },
        "The container tensorflow is now named trainer.",
    )


def test_each_role_gets_the_pod_that_it_had(imported):
    layout = lay_out(imported(VARIED).job)
    for role, written in VARIED["spec"]["tfReplicaSpecs"].items():
        template, expected = layout.by_name[f"{role.lower()}-0"].template, written["template"]["spec"]
        assert template.main == expected["containers"][-1]
        assert template.document["spec"] == expected | {"containers": expected["containers"][::-1]}


def test_a_sidecar_named_trainer_does_not_become_the_main_container(imported):
    loaded = imported(tfjob({"Worker": replica(pod={"containers": [SIDECAR | {"name": "trainer"}]})}))
    template = lay_out(loaded.job).leader.template
    assert template.main["name"] == "tensorflow"
    assert template.document["spec"]["containers"][1] == SIDECAR | {"name": "trainer-sidecar"}
    assert "trainer-sidecar" in loaded.notes[0]


@pytest.mark.parametrize(
    ("document", "policy", "note"),
    [
        (tfjob({"Worker": replica(2, "OnFailure")}), {"backoffLimit": 6}, "restarts the whole job"),
        (VARIED, {"backoffLimit": 2, "ttlSecondsAfterFinished": 0}, "restartPolicy ExitCode"),
        (tfjob({"Worker": replica(2)}, runPolicy={"backoffLimit": 4}), {}, "backoffLimit is left out"),
        (tfjob({"Worker": replica(2)}, successPolicy="AllWorkers"), {"successPolicy": "AllWorkers"}, ""),
        (tfjob({"Chief": replica()}, successPolicy="AllWorkers"), {}, "successPolicy is left out"),
        (mpijob("mpirun python t.py", cleanPodPolicy="All"), {"cleanPodPolicy": "All"}, ""),
        (mpijob("mpirun python t.py", "v2beta1"), {"backoffLimit": 6}, "restarts the whole job"),
        (mpijob("mpirun python t.py", "v2beta1", runPolicy={"backoffLimit": 0}), {"backoffLimit": 0}, ""),
    ],
)
def test_policies_keep_their_meaning(convert, document, policy, note):
    spec, notes = convert(document)
    assert spec["runPolicy"] == {"cleanPodPolicy": "None"} | policy
    assert note in notes


def test_a_tfjob_names_what_it_loses(convert):
    roles = {
        "Worker": replica(2, pod={"restartPolicy": "Always"}, env=variables(TF_CONFIG="{}")) | {"weight": 1},
        "PS": replica(ports=[{"name": "tfjob-port", "containerPort": 3333}]),
        "Evaluator": replica(0),
    }
    policy = {"schedulingPolicy": {"queue": "a"}, "managedBy": "b"}
    document = tfjob(roles, enableDynamicWorker=True, runPolicy=policy, future=1)
    document["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "a"}
    document["metadata"] |= {"ownerReferences": [{"kind": "Workflow"}], "finalizers": ["example.com/keep"]}
    _, notes = convert(document)
    lost = "spec.restartPolicy TF_CONFIG Worker.weight tfjob-port Evaluator enableDynamicWorker Kueue volcano"
    lost += " ownerReferences finalizers"
    for name in [*lost.split(), "spec.future", "runPolicy.schedulingPolicy", "runPolicy.managedBy"]:
        assert name in notes


def t2t(*args, **more):
    return replica(2, command=["t2t-trainer"], args=["--model=transformer", *args], **more)


def test_t2t_without_a_master_is_told_of_the_hang_and_cured(convert):
    document = tfjob(
        {"PS": t2t("--schedule=run_std_server"), "Worker": t2t("--worker_replicas", "2", "--nosync")}
    )
    spec, notes = convert(document)
    assert (spec["strategy"], spec["command"], spec["args"]) == (
        "Tensor2Tensor",
        ["t2t-trainer"],
        ["--model=transformer"],
    )
    for words in ("would hang", "strategy Tensor2Tensor", "--schedule", "--worker_replicas"):
        assert words in notes


@pytest.mark.parametrize(
    "command", ["python -u -m tensor2tensor.bin.t2t_trainer", "env A=1 python3 /t2t/bin/t2t_trainer.py"]
)
def test_t2t_is_known_by_its_other_names(convert, command):
    each = replica(2, command=command.split(), args=["--schedule=train"])
    spec, _ = convert(tfjob({"PS": each, "Worker": each}))
    assert (spec["strategy"], spec["command"], spec.get("args")) == ("Tensor2Tensor", command.split(), None)


@pytest.mark.parametrize(
    "roles",
    [
        {"Master": t2t() | {"replicas": 1}, "PS": t2t()},
        {"Chief": t2t() | {"replicas": 1}, "PS": t2t()},
        {"Worker": t2t() | {"replicas": 1}},
        {"Worker": replica(2, command=["python", "not_t2t_trainer.py", "--out", "/runs/t2t-trainer"])},
    ],
)
def test_what_is_not_t2t_without_a_chief_is_left_alone(convert, roles):
    spec, notes = convert(tfjob(roles))
    assert spec["strategy"] == "TFJob"
    assert "hang" not in notes


FULL_MPIJOB = mpijob(
    "mpirun -np 8 --allow-run-as-root -bind-to none -x NCCL_DEBUG=INFO -x PATH -x RATE -mca btl ^openib "
    "-wdir /code python train.py --fp16-allreduce -n 3",
    "v2beta1",
    launcher={
        "env": variables(RATE="0.1", DATA="/data", MODE="launch", OMPI_MCA_btl="tcp"),
        "pod": {"serviceAccountName": "launcher"},
    },
    worker=replica(
        2,
        command=["/usr/sbin/sshd"],
        args=["-De"],
        workingDir="/home",
        env=variables(RATE="9", MODE="work"),
        readinessProbe={"tcpSocket": {"port": 22}},
        resources={"limits": {"nvidia.com/gpu": 4}},
    ),
    slotsPerWorker=4,
    sshAuthMountPath="/home/me/.ssh",
)


def test_workers_run_what_mpirun_started(convert):
    spec, notes = convert(FULL_MPIJOB)
    assert spec == {
        "strategy": "Horovod",
        "image": "example.com/train:1",
        "command": ["python", "train.py", "--fp16-allreduce", "-n", "3"],
        "env": variables(RATE="0.1", MODE="work", DATA="/data", NCCL_DEBUG="INFO"),
        "roles": {"worker": {"replicas": 2, "gpus": 4}},
        "template": {"spec": {"containers": [{"name": "tensorflow", "workingDir": "/code"}]}},
        "runPolicy": {"cleanPodPolicy": "None", "backoffLimit": 6},
    }
    lost = "-bind-to -mca command args readinessProbe serviceAccountName MODE OMPI_MCA_btl sshAuthMountPath"
    for name in [*lost.split(), "workingDir of spec.mpiReplicaSpecs.Worker"]:
        assert name in notes


def test_horovodrun_settings_become_variables(convert):
    command = (
        "horovodrun -np 2 -H a:1,b:1 --gloo --fusion-threshold-mb 32 --cycle-time-ms=3.5 --autotune train"
    )
    spec, notes = convert(mpijob(command))
    assert spec["command"] == ["train"]
    assert spec["env"] == variables(
        HOROVOD_FUSION_THRESHOLD="33554432", HOROVOD_CYCLE_TIME="3.5", HOROVOD_AUTOTUNE="1"
    )
    assert "left out: -H, --gloo." in notes


@pytest.mark.parametrize(
    ("flags", "spec", "replicas", "processes"),
    [
        ("", {"slotsPerWorker": 3}, 2, 3),
        ("-np 4", {}, 2, 2),
        ("-np 4", {"slotsPerWorker": 4}, 1, 4),
        ("-np 1", {"slotsPerWorker": 4}, 1, 1),
        ("-np 6", {"slotsPerWorker": 4}, 2, 3),
        ("-np $(NP)", {"launcher": {"env": variables(NP="6")}}, 2, 3),
        ("-npernode 2", {"slotsPerWorker": 4}, 2, 2),
        ("--map-by ppr:2:node", {"slotsPerWorker": 4}, 2, 2),
        ("-np 3", {"runLauncherAsWorker": True}, 3, 1),
        ("-np 2", {"worker": replica(0)}, 1, 2),
        ("-np 2", {"worker": replica(2, resources={"limits": {"nvidia.com/gpu": 4}})}, 2, 1),
    ],
)
def test_the_number_of_ranks_is_kept(imported, flags, spec, replicas, processes):
    layout = lay_out(imported(mpijob(f"mpirun {flags} python t.py", "v2beta1", **spec)).job)
    assert [each.processes for each in layout.replicas] == [processes] * replicas


@pytest.mark.parametrize(("before", "ranks"), [("", 6), ("NP=4; ", 2)])
def test_a_number_of_ranks_that_cannot_be_known_is_named(imported, before, ranks):
    command = ["sh", "-c", before + "mpirun -np ${NP} python t.py"]
    loaded = imported(mpijob(command, launcher={"env": variables(NP="6")}))
    assert lay_out(loaded.job).devices == ranks
    assert any("-np ${NP} is left out" in note for note in loaded.notes) is bool(before)


def test_a_shell_that_only_launches_is_dropped(convert):
    spec, _ = convert(mpijob(["sh", "-c", "exec mpirun -np 2 \\\n  -x A='b c' python t.py 'one word'\n"]))
    assert (spec["command"], spec["env"]) == (["python", "t.py", "one word"], variables(A="b c"))


def test_a_shell_script_keeps_its_meaning(convert):
    script = """\
# mpirun comes later
B=1 && cd / && mpirun -np 2 -x A=$B:2 sh -c 'echo "$A $0 $(pwd)" # hvd' "$B;" | cat
"""
    spec, notes = convert(mpijob(["bash", "-ec", script]))
    assert subprocess.run(spec["command"], capture_output=True, text=True, check=True).stdout == "1:2 1; /\n"
    assert "runs once in every rank" in notes


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (tfjob({"Worker": t2t()}), "would hang.*add a PS"),
        (
            tfjob({role: replica(command=["sh", "-c", "t2t-trainer --a"]) for role in ("PS", "Worker")}),
            "would hang",
        ),
        (tfjob({"Wroker": replica()}), "Wroker: unknown role; did you mean worker"),
        (tfjob({"Worker": replica(), "worker": replica()}), "the same role"),
        (tfjob({"Worker": replica(None) | {"replica": 4}}), "did you mean replicas"),
        (tfjob({"Worker": replica(1, "onfailure")}), "did you mean OnFailure"),
        (tfjob({"Worker": replica(command="python t.py")}), r"containers\[0\].command: wrong type"),
        (tfjob({"Master": replica(2)}), "as a DistTrainJob: spec.roles: a job has one chief"),
        (tfjob({}), "no replica would train"),
        (tfjob({}) | {"apiVersion": "kubeflow.org/v1alpha1"}, "use kubeflow.org/v1"),
        (tfjob({}) | {"kind": "TfJob"}, "did you mean TFJob"),
        (mpijob("mpirun -n 2 /home/me/pi"), "pi looks like an MPI program that is not Horovod"),
        (mpijob("mpirun bash -c ./pi"), "pi looks like an MPI program that is not Horovod"),
        (mpijob("mpirun python -m mpi4py t.py"), "not Horovod"),
        (mpijob("./launch.sh"), "no mpirun or horovodrun is visible"),
        (mpijob("mpirun --novel 3 python t.py"), "--novel is not a known launcher flag"),
        (mpijob("mpirun -np 3 python t.py"), "-np 3 does not divide among 2 workers"),
        (mpijob("mpirun -np 2"), "nothing follows"),
        (mpijob("mpirun -mca btl"), "-mca lacks its value"),
        (mpijob("mpirun -np 1 python a.py : -np 1 python b.py"), "different commands"),
        (mpijob("sh -c 'mpirun python a.py; mpirun python b.py'"), "more than once"),
        (mpijob("sh -c 'mpirun $FLAGS python a.py'"), "may be flags"),
    ],
)
def test_refusals(imported, document, message):
    with pytest.raises(InputError, match=message):
        imported(document)


def mutations(node):
    """Changes the document in place, one value at a time."""
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        original = node[key]
        for wrong in (None, True, -1, "", [], [[]], {}, {"a": []}):
            node[key] = wrong
            yield
        node[key] = original
        if isinstance(original, dict | list):
            yield from mutations(original)


@pytest.mark.parametrize("original", [VARIED, FULL_MPIJOB])
def test_a_wrong_value_anywhere_is_never_a_crash(imported, original):
    document, refused = copy.deepcopy(original), 0
    for _ in mutations(document):
        try:
            imported(document)
        except InputError:
            refused += 1
    assert refused > 100


def test_the_page_shows_what_convert_gives(imported):
    page = (ROOT / "docs" / "kubeflow.md").read_text()
    before, after = (yaml.safe_load(block.partition("```")[0]) for block in page.split("```yaml")[1:3])
    assert imported(before).job.to_manifest() == after


@pytest.mark.control_plane
def test_an_api_server_accepts_the_results(imported, control_plane):
    control_plane.install_crd()
    for document in (
        VARIED,
        FULL_MPIJOB,
        mpijob("horovodrun -np 4 python t.py"),
        tfjob({"PS": t2t(), "Worker": t2t()}),
    ):
        job = imported(document).job
        answer = control_plane.apply(job.to_manifest(), "--dry-run=server", "--output=json").stdout
        assert imported(json.loads(answer)).job.spec == job.spec
