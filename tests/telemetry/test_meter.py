"""From supervisors' readings to the report and the metrics."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client import CollectorRegistry

from disttrain.spec.report import Phase
from disttrain.spec.status import Status
from disttrain.telemetry import records
from disttrain.telemetry.meter import Meter
from disttrain.telemetry.metrics import JobCollector
from disttrain.topology import lay_out
from tests.harness.jobs import job

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def reading(steps, batch=32, end=1000.0, **more):
    """After `steps` steps of 0.1 s, of which the first was warm-up."""
    steady = {"steps": steps - 1, "examples": batch and batch * (steps - 1), "seconds": (steps - 1) / 10}
    totals = {"steps": steps, "examples": batch and batch * steps, "seconds": steps / 10, "steady": steady}
    totals |= {"buckets": [0] * 6 + [steps], "lastStepTime": end}
    return records.parse(json.dumps({"format": 1, "source": "loop", "totals": totals} | more))


def meter_of(**spec):
    made = job(**spec)
    return Meter(made, lay_out(made))


def report(meter):
    meter.job.status.phase = Phase.SUCCEEDED
    meter.annotate(meter.job.status, NOW)
    return meter.job.status.report


def metric(meter, name, **labels):
    registry = CollectorRegistry()
    registry.register(JobCollector(lambda: [meter]))
    return registry.get_sample_value(
        f"disttrain_{name}", {"namespace": "default", "train_job": "job"} | labels
    )


def steps_of(meter, replica):
    return metric(meter, "steps_total", role=replica.partition("-")[0], replica=replica)


def after_restart(meter):
    meter.annotate(meter.job.status, NOW)
    stored = Status.model_validate(meter.job.status.to_json())
    return Meter(meter.job.model_copy(update={"status": stored}), meter.layout)


def test_a_synchronous_job_counts_each_step_once():
    meter = meter_of()
    for name in ("worker-0", "worker-1"):
        meter.ledger.enter(name, 1, reading(40), 0)
    result = report(meter)
    assert (result.steps, result.examples, result.examples_per_second) == (40, 2560, 640)
    assert metric(meter, "step_duration_seconds_bucket", le="0.05") == 0
    assert metric(meter, "step_duration_seconds_bucket", le="0.1") == 80
    assert metric(meter, "job_phase", phase="Succeeded") == 1


def test_an_asynchronous_job_adds_its_trainers_over_their_common_time():
    meter = meter_of(strategy="TFJob", roles={"worker": 2, "ps": 1, "evaluator": 1})
    meter.ledger.enter("worker-0", 1, reading(101, end=1000), 0)
    meter.ledger.enter("worker-1", 1, reading(101, end=1010), 0)
    meter.ledger.enter("evaluator-0", 1, reading(5), 0)
    result = report(meter)
    assert (result.steps, result.steps_per_second, result.examples_per_second) == (202, 10, 320)


def test_examples_are_never_guessed():
    meter = meter_of()
    meter.ledger.enter("worker-0", 1, reading(40), 0)
    meter.ledger.enter("worker-1", 1, reading(40, batch=None), 0)
    result = report(meter).to_document()
    assert (result["steps"], result["examples"], result["examplesPerSecond"]) == (40, None, None)
    assert metric(meter, "job_examples_per_second") is None


def test_a_coordinators_steps_go_to_the_workers_that_ran_them():
    meter = meter_of(strategy="ParameterServer", roles={"worker": 3, "ps": 1})
    meter.ledger.enter("worker-0", 1, reading(30, workers=[[10, 320], [20, 640]]), 0)
    result = report(meter)
    assert [each.steps for each in result.replicas] == [0, 10, 20, 0]
    assert (result.steps, steps_of(meter, "worker-2"), steps_of(meter, "ps-0")) == (30, 20, None)


def test_late_and_repeated_readings_change_nothing():
    meter = meter_of()
    for steps in (10, 30, 20, 30):
        meter.ledger.enter("worker-0", 1, reading(steps), 0)
    assert steps_of(meter, "worker-0") == 30


def test_counters_never_fall_across_attempts_and_operator_restarts():
    meter = meter_of(roles={"worker": 1})
    meter.ledger.enter("worker-0", 1, reading(30), 0)
    meter.job.status.attempts, meter.job.status.attempt.launched = 2, True
    meter.ledger.enter("worker-0", 2, reading(5), 0)
    assert steps_of(meter, "worker-0") == 35

    meter = after_restart(meter)
    assert steps_of(meter, "worker-0") is None
    assert metric(meter, "step_duration_seconds_count") is None
    meter.ledger.enter("worker-0", 1, reading(30), 0)
    meter.ledger.enter("worker-0", 2, reading(8), 0)
    assert (steps_of(meter, "worker-0"), report(meter).steps) == (38, 38)
    assert steps_of(after_restart(meter), "worker-0") == 38


def test_a_job_that_is_born_suspended_still_counts_after_an_operator_restart():
    meter = meter_of(roles={"worker": 1})
    meter.job.status.phase = Phase.SUSPENDED
    meter.progress(0)
    meter = after_restart(meter)
    meter.ledger.enter("worker-0", 1, reading(40), 0)
    assert report(meter).steps == 40


def test_the_recent_rate_falls_to_zero_when_steps_stop():
    meter = meter_of(roles={"worker": 1})
    meter.ledger.enter("worker-0", 1, reading(50), 100)
    assert [meter.progress(now).examples_per_second for now in (101, 200)] == [320, 0]


def test_progress_enters_the_status_at_a_bounded_rate():
    meter, seen = meter_of(roles={"worker": 1}), []
    for second in range(25):
        now = NOW + timedelta(seconds=second)
        meter.ledger.enter("worker-0", 1, reading(second + 2), now.timestamp())
        meter.annotate(meter.job.status, now)
        seen.append(meter.job.status.progress.steps)
    assert sorted(set(seen)) == [2, 12, 22]


@pytest.mark.parametrize(
    "text",
    [
        "Traceback",
        '{"format": 2, "totals": {}}',
        '{"format": 1, "totals": {"steps": -1}}',
        '{"format": 1, "totals": {"seconds": NaN}}',
    ],
)
def test_what_a_supervisor_did_not_write_is_ignored(text):
    assert records.parse(text) is None
