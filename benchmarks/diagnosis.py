"""How often the first finding is the fault that was injected, and how near its gain is to the measured one.

Runs are saved and replayed through today's rules, so the benchmark can be stopped and resumed, and a change
to a rule costs no training. Needs root and two cores; takes about 25 minutes.
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from benchmarks import faults, trials
from benchmarks.faults import SUITES, Case, Suite
from benchmarks.trials import Trial
from disttrain.diagnosis import diagnose
from disttrain.spec.report import Finding, Report
from disttrain.spec.signals import Transport

GAIN_TOLERANCE = 0.25


class Outcome(NamedTuple):
    case: Case
    report: Report
    findings: list[Finding]
    real: bool = True

    @property
    def right(self) -> bool:
        first = self.findings[0]
        return first.code == self.case.expected[0] and self.case.culprit in (None, first.replica)


def cured(suite: Suite, trial: Trial, finding: Finding) -> list[Trial]:
    """The runs that show the finding's advice taken or, where that is to remove the fault, none."""
    if finding.exchange:
        return [replace(trial, method=finding.exchange)]
    if finding.fix.startswith("Use one worker"):
        return [replace(trial, workers=1, megabits=None)]
    if "batch 4 times larger" in finding.fix:
        return [replace(trial, batch=4 * trial.batch, steps=trial.steps // 2)]
    if finding.code == "SparseGradients":
        return [replace(trial, faults=trial.faults | {"densify": 1})]
    if trial.batch != suite.batch:
        return [replace(trial, faults={}, steps=2 * trial.steps)]
    return faults.healthy(suite, trial)


def with_gain(outcome: Outcome) -> bool:
    """Whether the first finding is right, is the only fault, and promises a gain."""
    return (
        outcome.real and outcome.right and len(outcome.case.expected) == 1 and bool(outcome.findings[0].gain)
    )


def outcomes(suite: Suite) -> Iterator[Outcome]:
    for case in faults.cases(suite):
        if report := trials.saved(case.trial.name):
            yield Outcome(case, report, diagnose(report))
            yield from _with_gpus(case, report)


def _with_gpus(case: Case, real: Report) -> Iterator[Outcome]:
    """The two faults that need a GPU: made-up GPU signals in the report of a real run on CPUs."""
    code = {("Healthy",): "GpuUnused", ("NetworkBound",): "SlowTransport"}.get(case.expected)
    if code is None or case.trial.workers == 1 or case.trial.repeat:
        return
    report = real.model_copy(deep=True)
    for replica in report.replicas:
        assert replica.signals
        replica.gpus = 1
        replica.signals.gpus_seen = int(code == "SlowTransport" or case.trial.style == "fit")
        replica.signals.steady.gpu_utilization = 0.4 * (code == "SlowTransport")
        replica.signals.transport = Transport(rdma_devices=2 * (code == "SlowTransport"), nccl="Socket")
    yield Outcome(Case((code,), case.trial), report, diagnose(report), real=False)


def cures(suite: Suite) -> list[Trial]:
    wanted = (
        cured(suite, each.case.trial, each.findings[0])[0] for each in filter(with_gain, outcomes(suite))
    )
    return list({each.name: each for each in wanted}.values())


def print_matrix(results: list[Outcome]) -> None:
    def label(each: Outcome) -> str:
        return " + ".join(each.case.expected) + " (made-up GPU signals)" * (not each.real)

    cells = Counter((label(each), each.findings[0].code) for each in results)
    codes = sorted({each.case.expected[0] for each in results} | {code for _, code in cells})
    print("| injected \\ first finding |", " | ".join(str(n) for n in range(1, len(codes) + 1)), "|")
    print("|---|" + "--:|" * len(codes))
    for number, code in enumerate(codes, start=1):
        for row in sorted({label(each) for each in results if each.case.expected[0] == code}) or [code]:
            print(f"| {number} {row} |", " | ".join(str(cells[row, each] or "") for each in codes), "|")


def print_score(results: list[Outcome]) -> None:
    real = [each for each in results if each.real]
    faulty = [each for each in real if each.case.expected != ("Healthy",)]
    controls = [each for each in real if each.case.expected == ("Healthy",)]
    pairs = [each for each in faulty if len(each.case.expected) == 2]
    both = sum(set(each.case.expected) <= {found.code for found in each.findings} for each in pairs)
    extra = [
        each
        for each in faulty
        if any(f.is_problem and f.code not in each.case.expected for f in each.findings)
    ]
    right, alarms = sum(each.right for each in faulty), sum(each.findings[0].is_problem for each in controls)
    print(f"\nRight first finding: {right} of {len(faulty)} real runs with faults")
    print(f"False alarms: {alarms} of {len(controls)} healthy runs")
    print(f"Both faults named: {both} of {len(pairs)} runs with two")
    print(f"Runs with faults that also got a finding that was not injected: {len(extra)}")
    for each in results:
        if not each.right or each in extra:
            found = ", ".join(f"{finding.key} ({finding.loss})" for finding in each.findings)
            print(f"  {'extra' if each.right else 'wrong'}: {each.case.trial.name}: {found}")


def print_gains(suite: Suite, results: list[Outcome]) -> None:
    print("\n| finding | run | predicted | measured | error |\n|---|---|--:|--:|--:|")
    errors = []
    for each in sorted(filter(with_gain, results), key=lambda each: each.case.expected):
        first = each.findings[0]
        fixed = [
            report for trial in cured(suite, each.case.trial, first) if (report := trials.saved(trial.name))
        ]
        if fixed and first.gain and each.report.examples_per_second:
            # Workers that repeat each other make as many distinct examples as one.
            repeats = each.case.trial.workers if first.code == "DuplicatedData" else 1
            rate = median(report.examples_per_second or 0 for report in fixed)
            measured = rate / (each.report.examples_per_second / repeats)
            errors.append(first.gain / measured - 1)
            run = each.case.trial.name.partition(",")[2]
            print(f"| {first.code} | {run} | {first.gain:.2f} | {measured:.2f} | {errors[-1]:+.0%} |")
    near = sum(abs(each) <= GAIN_TOLERANCE for each in errors)
    print(f"\nWithin {GAIN_TOLERANCE:.0%}: {near} of {len(errors)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES), help=f"of {', '.join(SUITES)}")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no run after this long")
    options = parser.parse_args()
    stop = time.monotonic() + options.seconds
    for name in options.suites:
        trials.run([each.trial for each in faults.cases(SUITES[name])], stop)
        trials.run(cures(SUITES[name]), stop)
        results = list(outcomes(SUITES[name]))
        left = len(list(faults.cases(SUITES[name]))) - sum(each.real for each in results)
        print(f"\n## {name}: {SUITES[name].model}" + f" ({left} runs still to make)" * bool(left) + "\n")
        print_matrix(results)
        print_score(results)
        print_gains(SUITES[name], results)


if __name__ == "__main__":
    main()
