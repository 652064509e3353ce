"""The reports of a benchmark's runs, kept as they are made, so that it can be resumed and scored again."""

import argparse
import os
import threading
from pathlib import Path

from disttrain.spec.report import Report
from tests.harness.checkout import ROOT

RECORDED = Path(__file__).parent / "recorded"
LATEST = ROOT / ".disttrain" / "benchmarks"


class Reports(dict[str, Report]):
    """By the name of the run. The file has one a line, with its measurements and without its findings."""

    def __init__(self, file: Path) -> None:
        lines = file.read_text().splitlines() if file.exists() else []
        super().__init__((each.name, each) for each in map(Report.model_validate_json, lines))
        self._file, self._lock = file, threading.Lock()

    def add(self, name: str, report: Report) -> None:
        with self._lock:
            self[name] = report.model_copy(
                update={"name": name, "findings": [], "failure": None, "tuning": {}, "notes": []}
            )
            self._save()

    def drop(self, part: str) -> None:
        """Forgets the runs whose names contain `part`."""
        for name in [each for each in self if part in each]:
            del self[name]
        self._save()

    def _save(self) -> None:
        lines = (self[name].model_dump_json(by_alias=True, exclude_defaults=True) for name in sorted(self))
        draft = self._file.with_suffix(".draft")
        draft.write_text("".join(f"{each}\n" for each in lines))
        draft.replace(self._file)


def add_options(parser: argparse.ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--resume", action="store_true", help="keep the runs that were made last time")
    choice.add_argument(
        "--redo",
        action="append",
        metavar="TEXT",
        help="as --resume, but make again the runs with TEXT in their names",
    )
    choice.add_argument(
        "--replay", action="store_true", help="train nothing, and score the runs in benchmarks/recorded"
    )


def of(benchmark: str, options: argparse.Namespace) -> Reports:
    """The runs that `options` say to start from."""
    file = (RECORDED if options.replay else LATEST) / f"{benchmark}.jsonl"
    if options.replay:
        if not file.exists():
            raise SystemExit(f"--replay: there is no {file}; run the benchmark, and copy it from {LATEST}.")
        return Reports(file)
    if os.geteuid() != 0 or len(os.sched_getaffinity(0)) < 2:
        raise SystemExit("This benchmark needs root, to make network namespaces, and two cores; or --replay.")
    LATEST.mkdir(parents=True, exist_ok=True)
    if not options.resume and not options.redo:
        file.unlink(missing_ok=True)
    kept = Reports(file)
    for part in options.redo or ():
        kept.drop(part)
    return kept
