"""Counts bytes and seconds inside the graph, and reports them from a thread, so that no step runs Python."""

from __future__ import annotations

import atexit
import threading
from typing import Any

import tensorflow as tf

from disttrain_trainer.exchange.method import Method
from disttrain_trainer.protocol.exchange_settings import METHODS
from disttrain_trainer.runtime.session import Session

REPORT_SECONDS = 1.0


class Meter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._bytes, self._seconds = (
            session.internals.local_variable(lambda: tf.zeros([], tf.float64)) for _ in range(2)
        )
        self._methods: list[Method] = []

    def watch(self, method: Method) -> None:
        """Report from now until the process ends."""
        self._methods.append(method)
        if len(self._methods) == 1:
            ending = threading.Event()
            thread = threading.Thread(
                target=self._report, args=(ending,), name="disttrain-exchange", daemon=True
            )
            thread.start()
            atexit.register(thread.join)
            atexit.register(ending.set)

    def add_bytes(self, sent: tf.Tensor) -> None:
        self._bytes.assign_add(sent, read_value=False)

    def add_seconds(self, waited: tf.Tensor) -> None:
        self._seconds.assign_add(waited, read_value=False)

    def read(self) -> dict[str, Any] | None:
        """Return the protocol's `exchange`. Of several optimizers' methods, the least mild is named."""
        if not self._methods:
            return None
        with tf.init_scope():
            named = max(list(self._methods), key=lambda method: METHODS.index(method.name()))
            return {
                "method": named.name(),
                **({"reason": named.reason()} if named.reason() else {}),
                "bytes": round(self._bytes.numpy()),
                "seconds": None
                if self._session.internals.is_deterministic()
                else float(self._seconds.numpy()),
            }

    def _report(self, ending: threading.Event) -> None:
        with self._session.guard("Reporting the gradient exchange"):
            while not ending.is_set():
                self._session.recorder.publish("exchange", self.read())
                ending.wait(REPORT_SECONDS)
            self._session.recorder.publish("exchange", self.read())
