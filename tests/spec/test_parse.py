import pytest

from disttrain.errors import InputError
from disttrain.spec.parse import MAX_PROBLEMS, parse_job


def manifest(**spec):
    return {"metadata": {"name": "job"}, "spec": {"roles": {"worker": {"replicas": 2}}} | spec}


def refusal(document):
    with pytest.raises(InputError) as caught:
        parse_job(document)
    return str(caught.value)


def test_takes_an_object_as_the_api_server_sends_it():
    document = manifest(strategy="Horovod", batchSize=8)
    document["metadata"] |= {"uid": "u-1", "resourceVersion": "7", "namespace": "team"}
    document["status"] = {
        "phase": "Running",
        "startTime": "2026-01-02T03:04:05Z",
        "progress": {"examplesPerSecond": 12},
        "fromANewerOperator": True,
    }
    job = parse_job(document)
    assert (job.namespace, job.metadata.uid, job.spec.batch_size) == ("team", "u-1", 8)
    assert (job.status.start_time.second, job.status.progress.examples_per_second) == (5, 12)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"comand": ["x"]}, "spec.comand: unknown field; did you mean command?"),
        ({"batch_size": 3}, "spec.batch_size: unknown field; did you mean batchSize?"),
        ({"workers": 3}, "spec.workers: unknown field; did you mean spec.roles.worker?"),
        ({"roles": {"wroker": {}}}, "spec.roles.wroker: unknown role; did you mean worker?"),
        ({"roles": {"launcher": {}}}, "spec.roles.launcher: unknown role; use one of chief, master, worker,"),
        ({"roles": {"worker": {"gpu": 1}}}, "spec.roles.worker.gpu: unknown field; did you mean gpus?"),
        ({"strategy": "MirroredStrategy"}, "spec.strategy: not a known value; did you mean Mirrored?"),
        (
            {"exchange": {"method": "lowrank"}},
            "spec.exchange.method: not a known value; did you mean lowRank?",
        ),
        ({"tuning": False}, "spec.tuning: not a known value; use one of auto, none"),
        ({"replicas": 2}, "spec.replicas: at the wrong level; move it to spec.roles.worker.replicas"),
        (
            {"backoffLimit": 2},
            "spec.backoffLimit: at the wrong level; move it to spec.runPolicy.backoffLimit",
        ),
        ({"volumes": []}, "spec.volumes: not a field here; move it to spec.template.spec.volumes"),
        ({"roles": {"worker": {"replicas": True}}}, "spec.roles.worker.replicas: wrong type; write a whole"),
        ({"roles": {"worker": {"replicas": 1.5}}}, "spec.roles.worker.replicas: wrong type; write a whole"),
        ({"suspend": 1}, "spec.suspend: wrong type; write true or false"),
        ({"port": 70_000}, "spec.port: too large; use at most 65534"),
        ({"batchSize": 0}, "spec.batchSize: too small; use at least 1"),
        ({"command": "python train.py"}, "spec.command: not a list; write it like [python, train.py]"),
        ({"command": [""]}, "spec.command[0]: empty"),
        ({"args": ["a\0"]}, "spec.args: holds a NUL character"),
        ({"args": ["\ud800"]}, "the manifest: holds text that is not Unicode"),
        ({"env": [{"name": "A=1"}]}, "spec.env[0].name: holds '='"),
        ({"env": [{"name": "A", "value": "1", "valueFrom": {"a": 1}}]}, "spec.env[0]: has both"),
        ({"roles": {"worker": {}, "ps": {}}}, "spec.roles.ps: MultiWorkerMirrored hangs with a ps"),
        ({"throughput": {"pattern": "(a"}}, "spec.throughput.pattern: not a regular expression"),
        ({"throughput": {"pattern": r"\d+ img/s"}}, "spec.throughput.pattern: has no group"),
        ({"throughput": {"pattern": r"(\d{900}){900}"}}, "spec.throughput.pattern: has too many repeats"),
        ({"throughput": {"pattern": r"(?x) (\d+)"}}, "spec.throughput.pattern: verbose mode"),
        ({"two\nlines": 1}, r"spec.two\nlines: unknown field"),
    ],
)
def test_one_mistake_gets_one_line(spec, message):
    (line,) = refusal(manifest(**spec)).splitlines()
    assert line.startswith(message)


def test_a_pattern_may_hold_a_timestamp():
    pattern = r"\d{4}-\d{2}-\d{2} \d{2}:\d{2}:\d{2}\.\d{6} (\d+(?:,\d{3})+) img/s"
    assert parse_job(manifest(throughput={"pattern": pattern})).spec.throughput.pattern == pattern


def test_a_mistyped_required_field_is_not_also_missing():
    assert refusal({"metadata": {"name": "job"}, "spec": {"role": {}}}) == (
        "spec.role: unknown field; did you mean roles?"
    )


def test_names_that_cannot_be_host_names():
    lines = refusal(manifest() | {"metadata": {"name": "j" * 60, "namespace": "My Team"}}).splitlines()
    assert [line.partition(":")[0] for line in lines] == ["metadata.name", "metadata.namespace"]


@pytest.mark.parametrize(
    "env",
    [
        {"TOKEN": "hunter2"},
        ["TOKEN=hunter2"],
        [{"name": "TOKEN=hunter2"}],
        [{"name": "TOKEN", "value": ["hunter2"]}],
        [{"name": "TOKEN", "vaule": "hunter2"}],
    ],
)
def test_env_values_are_never_echoed(env):
    message = refusal(manifest(env=env))
    assert message.startswith("spec.env")
    assert "hunter2" not in message


def test_a_flood_of_problems_is_cut_short():
    lines = refusal(manifest(args=list(range(100)))).splitlines()
    assert lines[MAX_PROBLEMS:] == [f"and {100 - MAX_PROBLEMS} more"]
