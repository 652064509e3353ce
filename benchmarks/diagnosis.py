"""How often the first finding is the fault that was injected, and how near its gain is to the measured one.

Every run is made afresh, unless --resume, --redo or --replay say otherwise. Needs root and two cores; takes
about 12 minutes a suite.
"""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from benchmarks import faults, reports, trials
from benchmarks.faults import SUITES, Case, Suite
from benchmarks.reports import Reports
from benchmarks.trials import Trial
from disttrain.diagnosis import diagnose
from disttrain.spec.report import Finding, Report
from disttrain.spec.signals import Transport

_DELAYS = {"input": "input", "callback": "host", "lone_callback": "host"}
"""The faults that sleep in every step, and the phase that should show it."""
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
    """The runs with the finding's advice taken. Where that is to remove the fault, they are healthy ones."""
    if finding.exchange:
        # A whole period.
        steps = 70 if finding.exchange == "periodic" else trial.steps
        return [replace(trial, method=finding.exchange, steps=steps)]
    if finding.fix.startswith("Use one worker"):
        return [replace(trial, workers=1, megabits=None)]
    if "batch 4 times larger" in finding.fix:
        return [replace(trial, batch=4 * trial.batch, steps=trial.steps // 2)]
    if finding.code == "SparseGradients":
        return [replace(trial, faults=trial.faults | {"densify": 1})]
    if finding.code == "CheckpointBound":
        return [replace(trial, faults=trial.faults | {"checkpoint_every": 50}, steps=53)]
    if trial.batch != suite.batch:
        return [replace(trial, faults={}, steps=2 * trial.steps)]
    return faults.healthy(suite, trial)


def with_gain(outcome: Outcome) -> bool:
    """Whether the first finding is right, is the only fault, and promises a gain."""
    return (
        outcome.real and outcome.right and len(outcome.case.expected) == 1 and bool(outcome.findings[0].gain)
    )


def outcomes(cases: Iterable[Case], made: Reports) -> Iterator[Outcome]:
    for case in cases:
        if report := made.get(case.trial.name):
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


def cures(suite: Suite, results: list[Outcome]) -> list[Trial]:
    return [cured(suite, each.case.trial, each.findings[0])[0] for each in filter(with_gain, results)]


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


def print_gains(suite: Suite, results: list[Outcome], made: Reports) -> None:
    print("\n| finding | run | predicted | measured | error |\n|---|---|--:|--:|--:|")
    errors = []
    for each in sorted(filter(with_gain, results), key=lambda each: each.case.expected):
        first = each.findings[0]
        fixed = [made[trial.name] for trial in cured(suite, each.case.trial, first) if trial.name in made]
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


def print_budgets(results: list[Outcome]) -> None:
    """A coordinator's steps run elsewhere, so all of its time is unknown, and it is left out."""
    runs = [each for each in results if each.real and not each.case.trial.servers and each.report.budget]
    unknown, gaps, delays = [], [], []
    for each in runs:
        last = each.report.replicas[-1]
        if not (last.budget and last.budget_steps and each.report.steps_per_second):
            continue
        seconds = sum(last.budget.values())
        unknown.append(last.budget["unknown"] / seconds)
        gaps.append(seconds / last.budget_steps * each.report.steps_per_second - 1)
        delays += [
            last.budget[phase] / last.budget_steps / each.case.trial.faults[fault] - 1
            for fault, phase in _DELAYS.items()
            if fault in each.case.trial.faults
        ]
    if unknown:
        print(f"\nUnknown time in {len(unknown)} runs: at most {max(unknown):.1%}")
        print(f"The budget's sum against wall time: {min(gaps):+.1%} to {max(gaps):+.1%}")
    if delays:
        print(f"The phase of {len(delays)} injected delays against the delay: ", end="")
        print(f"{min(delays):+.1%} to {max(delays):+.1%}")


def score(name: str, options: argparse.Namespace) -> list[str]:
    """Runs and prints a suite, and returns the names of the runs that are missing."""
    suite, made = SUITES[name], reports.of(f"diagnosis-{name}", options)
    chosen = [
        each
        for each in faults.cases(suite)
        if not options.only or any(part in f"{each.expected} {each.trial.name}" for part in options.only)
    ]
    if not options.replay:
        trials.run([each.trial for each in chosen], made)
    results = list(outcomes(chosen, made))
    fixed = cures(suite, results)
    if not options.replay:
        trials.run(fixed, made)
    print(f"\n## {name}: {suite.model}\n")
    print_matrix(results)
    print_score(results)
    print_gains(suite, results, made)
    print_budgets(results)
    return [each.name for each in (*(case.trial for case in chosen), *fixed) if each.name not in made]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES), help=f"of {', '.join(SUITES)}")
    parser.add_argument(
        "--only",
        action="append",
        metavar="TEXT",
        help="just the runs with TEXT in their fault's code or name",
    )
    reports.add_options(parser)
    options = parser.parse_args()
    if unknown := set(options.suites) - SUITES.keys():
        parser.error(f"no suite is named {min(unknown)}; choose from {', '.join(SUITES)}")
    if missing := [run for name in options.suites for run in score(name, options)]:
        raise SystemExit(
            "\n  ".join(["These runs are missing from the scores; --resume makes them:", *missing])
        )


if __name__ == "__main__":
    main()
