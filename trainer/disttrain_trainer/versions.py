"""The guard around code that relies on a framework's private names."""

from __future__ import annotations

import re

from disttrain_trainer import recorder


def parse(version: str) -> tuple[int, ...]:
    """Return (major, minor); empty where the text has none."""
    match = re.match(r"(\d+)\.(\d+)", version)
    return tuple(map(int, match.groups())) if match else ()


def known(framework: str, version: str, oldest: str, newest: str, otherwise: str) -> bool:
    """Whether `version` is within `oldest` to `newest`, by major and minor number.

    If not, warn once, ending on the clause `otherwise`, which says what the caller does about it.
    """
    if parse(oldest) <= parse(version) <= parse(newest):
        return True
    recorder.note(f"DistTrain knows {framework} {oldest} to {newest}, and this is {version}: {otherwise}.")
    return False
