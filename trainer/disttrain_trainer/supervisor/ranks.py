"""The training processes' own signals: the first rank's, with a short entry for each rank."""

from __future__ import annotations

import time
from typing import Any

from disttrain_trainer import ledger
from disttrain_trainer.budget import clock


def signals(books: list[ledger.Ledger], facts: list[dict[str, Any]]) -> dict[str, Any]:
    if not any("budget" in each for each in facts):
        return {}
    shared = {key: value for key, value in facts[0].get("signals", {}).items() if key != "fingerprint"}
    return {**shared, "ranks": [_rank(book, each) for book, each in zip(books, facts)]}


def phase(book: ledger.Ledger) -> str:
    activity, _, flags = book.activity()
    doing = "step" if activity in clock.COMPILED else clock.PHASE_OF[activity]
    return "ended" if flags & ledger.ENDED else doing


def _rank(book: ledger.Ledger, facts: dict[str, Any]) -> dict[str, Any]:
    if "budget" not in facts:
        return {}
    _, since, flags = book.activity()
    entry = {
        "phase": phase(book),
        "seconds": round(max(0.0, time.monotonic() - since), 1),
        "exhausted": bool(flags & ledger.EXHAUSTED),
        "fingerprint": facts.get("signals", {}).get("fingerprint"),
        "exchange": facts["budget"]["steady"]["exchange"],
    }
    return {key: value for key, value in entry.items() if value is not None}
