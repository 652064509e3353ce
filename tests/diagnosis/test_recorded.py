"""Today's rules on the measurements of real training runs, which `make bench-diagnosis` recorded."""

import argparse

import pytest

from benchmarks import faults, reports
from benchmarks.diagnosis import outcomes
from tests.harness.readings import record, report_of


@pytest.mark.parametrize("suite", faults.SUITES)
def test_nine_in_ten_injected_faults_come_first_and_healthy_runs_get_no_alarm(suite):
    recorded = reports.of(f"diagnosis-{suite}", argparse.Namespace(replay=True))
    results = [each for each in outcomes(faults.cases(faults.SUITES[suite]), recorded) if each.real]
    healthy = [each.right for each in results if each.case.expected == ("Healthy",)]
    faulty = [each.right for each in results if each.case.expected != ("Healthy",)]
    assert set(healthy) == {True}
    assert sum(faulty) >= 0.9 * len(faulty) > 0


@pytest.mark.parametrize(("dropped", "left"), [("input=", ["healthy"]), ("absent", ["healthy", "input=1"])])
def test_runs_are_kept_until_dropped_by_name(tmp_path, dropped, left):
    file, report = tmp_path / "runs.jsonl", report_of(record(input=75, compute=25))
    for name in ("input=1", "healthy", "healthy"):
        reports.Reports(file).add(name, report)
    reports.Reports(file).drop(dropped)
    assert list(reports.Reports(file)) == left
    assert reports.Reports(file)["healthy"].replicas == report.replicas
