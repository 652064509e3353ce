"""From supervisors' readings to findings. GPU signals are made up."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from disttrain.spec.report import Phase
from disttrain.spec.signals import PHASES
from tests.harness.checkout import ROOT
from tests.harness.readings import record, report_of

WIDE = {"bytes": 126_000_000, "tensors": 8, "largest": [["dense/kernel", 125_900_000]]}
GPU = {"gradients": WIDE, "gpusSeen": 1}
ON_GPUS = {"roles": {"worker": {"replicas": 2, "gpus": 1}}}
SERVED = {"strategy": "Estimator", "roles": {"chief": 1, "worker": 1, "ps": 1}}
TWO_SERVERS = {"strategy": "Estimator", "roles": {"chief": 1, "worker": 1, "ps": 2}}
THROTTLED = {"steady": {"seconds": 10, "cpuSeconds": 10, "throttledSeconds": 10}, "cpu": {"quota": 1}}
CROWDED = {"threads": 64, "cpu": {"cores": 2}, "steady": {"cpuSeconds": 10, "runQueueSeconds": 90}}
SPARSE = {"gradients": {"sparse": [["table", 1_000_000]]}, "steady": {"steps": 1, "sentBytes": 10_000_000}}
EAGER = {"eagerSteps": 100, "eagerStep": {"operations": 300, "seconds": 0.036}}
SOCKETS = GPU | {"transport": {"rdmaDevices": 2, "nccl": "Socket"}}


def twice(signals=None, **phases):
    return [record(signals=signals, **phases)] * 2


def by(source, readings):
    return [reading | {"source": source} for reading in readings]


def health(*each):
    return {"health": list(each)}


def sampled(*samples):
    return record(compute=100, signals=health({"weightSamples": list(samples)}))


def ranks(*each):
    return {"ranks": list(each)}


def case(code, readings, loss=None, gain=None, replica=None, says="", **spec):
    return pytest.param(readings, spec, (code, replica, loss, gain), says, id=f"{code}-{says}")


CASES = [
    case("Healthy", twice(compute=90, exchange=9, host=1), says="compute 90%, exchange 9%"),
    case("Healthy", [record(compute=100), record(compute=88, exchange=12)], says="Nothing to change"),
    case("Healthy", [record(compute=50, tracing=50, signals={"traces": 1})], says="tracing 50%"),
    case("Healthy", [record(compute=100, signals={"threads": 64, "cpu": {"cores": 2}})], says="100 ms"),
    case("Inconclusive", [record(4, input=90, compute=10)], says="4, of the 5 needed"),
    case("Inconclusive", [record(unknown=50, compute=50)], says="unknown 50%"),
    case("Inconclusive", [record(compute=100) | {"budget": None}], says="no time budget"),
    case("Inconclusive", [{"format": 1, "totals": {}}], says="No step"),
    case("InputBound", twice(input=50, compute=50), 0.5, 2, says="50 ms for input"),
    case("InputBound", [record(compute=50, exchange=50), record(input=50, compute=50)], 0.5, 2, "worker-1"),
    case(
        "CheckpointBound", [record(checkpoint=50, compute=50), record(compute=50, exchange=50)],
        0.5, 1.82, "worker-0",
    ),
    case("CallbackBound", twice({"callbackSeconds": 5}, host=52, compute=48), 0.5, 2, says="50 ms of it"),
    case(
        "CallbackBound", by("keras3", twice({"callbackSeconds": 0.1, "fits": 1}, host=52, compute=48)),
        0.5, 2, says="between steps. Use compile",
    ),
    case("NonFinite", [record(1, health({"nonFinite": {"loss": 1}}))], says="The loss was NaN"),
    case(
        "NonFinite", twice(health({}, {"nonFinite": {"weights": 64}}), input=90, compute=10),
        says="step 64, on process 1 of worker-0",
    ),
    case("WorkersDiverged", [sampled([4, [1]], [16, [1]]), sampled([4, [2]])], says="After step 4"),
    case("WorkersDiverged", [sampled([4, [size]]) for size in (1, 1, None)], says="of worker-2 differ"),
    case("WorkersDiverged", twice(health({"divergedAtStep": 7}), compute=9), says="given the leader's"),
    case("WorkersDiverged", twice(health({"alone": True}), compute=9), says="exchanged no gradient"),
    case("Healthy", [sampled([4, [1]], [16, [3]]), sampled([4, [2]], [16, [3.0001]])], says="compute 100%"),
    case("Healthy", [sampled([4, [1], "1/2"]), sampled([4, [2], "2/4"])], says="takes 100 ms"),
    case("Healthy", twice(health({"alone": True}), compute=9), strategy="TFJob", synchronous=False),
    case("UndividedStep", by("keras3", twice({"undivided": "sorts"}, compute=9)), 0.5, says="step sorts"),
    case("Inconclusive", by("api", twice(ranks({}), compute=9)), says="No probe sees its batches"),
    case("Healthy", by("keras3", twice(ranks({}) | {"input": "arrays"}, input=9, compute=50)), says="15%"),
    case("Straggler", [record(compute=50, exchange=50), record(compute=100)], 0.5, 2, "worker-1", "node"),
    case(
        "Straggler", [record(host=50, compute=50), record(compute=50, exchange=50)],
        0.5, 2, "worker-0", "Python",
    ),
    case("Straggler", [record(compute=50), record(compute=100)], 0.25, 1.33, "worker-0", "100 ms", **SERVED),
    case(
        "Straggler",
        [record(compute=50, exchange=50, signals=ranks({"exchange": 5}, {"exchange": 0}, {"exchange": 5}))],
        0.5, 2, "worker-0", "process 1 of worker-0",
    ),
    case(
        "CpuThrottled", [record(compute=50, exchange=50), record(compute=100, signals=THROTTLED)],
        0.5, 2, "worker-1",
    ),
    case("ThreadOversubscription", twice(CROWDED, compute=100), says="64 intra-op threads for 2 CPUs"),
    case("Retracing", twice({"traces": 50}, tracing=75, compute=25), 0.75, 4, says="50 functions"),
    case("EagerExecution", twice(EAGER, compute=60), 0.5, 2, says="300 operations"),
    case("EagerExecution", twice({"eagerSteps": 100}, compute=60), says="100 of 100"),
    case("SerialReplicas", [record(compute=90, signals={"serialSteps": 100, "localReplicas": 3})], 0.667, 3),
    case("DuplicatedData", twice(ranks({"fingerprint": "a"}), compute=100), 0.5, 2, says="2 of 2"),
    case(
        "DuplicatedData", [record(compute=90, signals={"sharedBatchSteps": 100, "localReplicas": 3})],
        0.667, 3,
    ),
    case("NetworkBound", twice(GPU, compute=1200, exchange=1050), 0.467, 1.83, says="126 MB at 960 Mbit/s"),
    case("NetworkBound", twice(GPU, compute=600, exchange=400), 0.4, 1.25, says="fp16", strategy="Horovod"),
    case(
        "NetworkBound", twice(GPU, compute=100, exchange=400),
        0.8, 2.5, says="one worker", strategy="Horovod",
    ),
    case("NetworkBound", twice(compute=600, exchange=400), 0.4, 1.65, says="periodic"),
    case("NetworkBound", twice(compute=600, exchange=400), 0.4, 1.65, says="exact` (1.4x or more)"),
    case("StepTooSmall", twice(compute=8, exchange=19), 0.704, 1.69, says="one worker and no ps", **SERVED),
    case("StepTooSmall", twice(compute=12, exchange=8), 0.4, 1.43, says="4 times larger"),
    case("StepTooSmall", [record(compute=2, input=2)], 0.5, 1.6, says="2 ms on the framework"),
    case(
        "SparseGradients", twice(SPARSE, compute=50, exchange=50),
        0.5, 1.82, says="10 MB of rows for `table`",
    ),
    case(
        "ParameterServerHotspot", twice({"psBytes": [0, 10**8]}, compute=100, exchange=400),
        0.4, 1.67, "ps-1", "100% of the 100 MB", **TWO_SERVERS,
    ),
    case("ParameterServerHotspot", twice({"psBytes": [10**8]}, unknown=100), replica="ps-0", **TWO_SERVERS),
    case(
        "GpuUnused", [record(compute=9, signals=GPU), record(1, {"gpusSeen": 0})],
        1, None, "worker-1", **ON_GPUS,
    ),
    case(
        "GpuUnused", twice(GPU | {"steady": {"gpuUtilization": 0}}, compute=9),
        1, says="0% used", **ON_GPUS,
    ),
    case(
        "SlowTransport",
        twice(GPU | {"transport": {"rdmaDevices": 2, "rdmaOpen": False}}, compute=50, exchange=50),
        0.5, says="AUTO, is a ring over gRPC", **ON_GPUS,
    ),
    case("SlowTransport", twice(SOCKETS, compute=50, exchange=50), 0.5, says="NCCL chose sockets", **ON_GPUS),
    case(
        "UnevenShards",
        [record(compute=9, signals=ranks({"exhausted": each})) for each in (False, True)],
        1, None, "worker-1", phase=Phase.FAILED,
    ),
    case(
        "Stalled",
        [record(compute=9, signals=ranks({"phase": each})) for each in ("step", "input")],
        1, None, "worker-1", "No step for 90 s", phase=Phase.FAILED, idle=90,
    ),
    case("Healthy", [record(compute=9, signals=ranks({"phase": "evaluation"}))], phase=Phase.FAILED, idle=90),
    case("Healthy", by("keras3", twice(ranks({"exhausted": True}), compute=9)), says="9 ms", idle=9000),
]  # fmt: skip


@pytest.mark.parametrize(("readings", "spec", "expected", "says"), CASES)
def test_the_first_finding(readings, spec, expected, says):
    first = report_of(*readings, **spec).findings[0]
    assert (first.code, first.replica, first.loss, first.gain) == expected
    assert says in f"{first.evidence} {first.fix}"


def test_every_code_is_tested_and_documented():
    documented = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/findings.md").read_text(), re.MULTILINE)
    assert {each.values[2][0] for each in CASES} == {each for each in documented if each[0].isupper()}


@pytest.mark.parametrize("strategy", ["MultiWorkerMirrored", "DataParallel", "Horovod"])
def test_a_fix_that_changes_the_model_says_so_and_comes_after_one_that_does_not(strategy):
    fix = report_of(*twice(GPU, compute=600, exchange=400), strategy=strategy).findings[0].fix
    assert fix.index("a faster network") < fix.index("For more, set") < fix.index("changes the model")
    assert ("NCCL" in fix) == (strategy == "MultiWorkerMirrored")
    on_nccl = report_of(*twice(GPU | {"collectives": "nccl"}, compute=600, exchange=400), strategy=strategy)
    assert "NCCL" not in on_nccl.findings[0].fix


def test_one_worker_is_not_advised_where_it_would_be_no_faster():
    [finding] = report_of(*twice(compute=10, exchange=10.5)).findings
    assert "one worker" not in finding.advice
    assert "changes the model" in finding.advice


def test_those_that_wait_are_not_blamed_and_the_largest_loss_is_first():
    waiting = record(input=20, compute=30, exchange=50)
    report = report_of(waiting, waiting, record(input=20, compute=79, exchange=1))
    assert [each.key for each in report.findings] == ["Straggler/worker-2", "InputBound"]
    assert [each.budget["wait"] for each in report.replicas] == [4.9, 4.9, 0]
    assert sum(report.budget.values()) == pytest.approx(10, abs=0.001)


AMOUNTS = st.sampled_from([0, 0, 1e-9, 0.3, 7, 1e9])
COUNTS = st.sampled_from([0, 1, 5, 100, 10**12])


def some(**parts):
    return st.fixed_dictionaries({}, optional=parts)


VARIABLES = st.lists(st.tuples(st.just("v"), COUNTS), max_size=2)
SIGNALS = some(
    gradients=some(bytes=COUNTS, tensors=COUNTS, largest=VARIABLES, sparse=VARIABLES),
    psBytes=st.lists(COUNTS, max_size=3),
    ranks=st.lists(
        some(exchange=AMOUNTS, exhausted=st.booleans(), phase=st.sampled_from(PHASES)), max_size=3
    ),
    cpu=some(cores=COUNTS, quota=AMOUNTS),
    steady=some(
        steps=COUNTS,
        sentBytes=COUNTS,
        **dict.fromkeys(["seconds", "cpuSeconds", "throttledSeconds", "runQueueSeconds"], AMOUNTS),
    ),
    **dict.fromkeys(
        ["eagerSteps", "serialSteps", "sharedBatchSteps", "localReplicas", "traces", "threads"], COUNTS
    ),
)
READINGS = st.builds(
    lambda steps, signals, phases: record(steps, signals, **phases),
    st.sampled_from([0, 5, 100]),
    SIGNALS,
    some(**dict.fromkeys(PHASES, AMOUNTS)),
)


@settings(max_examples=200, deadline=None)
@given(READINGS, READINGS, st.sampled_from([{}, ON_GPUS, TWO_SERVERS, {"strategy": "Horovod"}]))
def test_any_measurements_give_findings_with_possible_figures(first, second, spec):
    findings = report_of(first, second, phase=Phase.FAILED, **spec).findings
    assert findings
    for each in findings:
        assert 0 <= (each.loss or 0) <= 1
        assert "1.0x" not in each.advice.split()
        assert (each.gain or 1) >= 1
