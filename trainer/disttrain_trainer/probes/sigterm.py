"""Gives SIGTERM back to Python, so that a job stops when it is told to.

MultiWorkerMirroredStrategy installs a C handler that takes note of the signal and goes on. It displaces the
script's own handler too.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from disttrain_trainer.probes import patching


def attach(tensorflow: ModuleType) -> None:
    strategy = getattr(getattr(tensorflow, "distribute", None), "MultiWorkerMirroredStrategy", None)
    if strategy is not None:
        patching.wrap(strategy, "__init__", _keeping_the_handler)


def _keeping_the_handler(construct: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    construct(*args, **kwargs)
    # Python still believes that its own handler is in place.
    handler = signal.getsignal(signal.SIGTERM)
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
