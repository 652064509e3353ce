"""Gives each optimizer or step its exchanger, and says so where the chosen method cannot be used."""

from __future__ import annotations

import atexit
import sys
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from disttrain_trainer.protocol.exchange_settings import Settings
from disttrain_trainer.runtime.session import Session

if TYPE_CHECKING:
    from disttrain_trainer.exchange.exchanger import Exchanger
    from disttrain_trainer.exchange.meter import Meter
    from disttrain_trainer.runtime.group import WorkerGroup

MEETING_SECONDS = 30
_NATIVE = {"method": "native", "bytes": None, "seconds": None}


class Exchange:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.settings = Settings.parse(session.plan.exchange or {})
        self._owners: weakref.WeakKeyDictionary[Any, tuple[Settings, dict[Any, Exchanger]]]
        self._owners = weakref.WeakKeyDictionary()
        self._meter: Meter | None = None
        self.drifting: list[Exchanger] = []
        """The exchangers that let workers' weights differ. Held for good: a script may drop its optimizer,
        and only then save the model."""
        self._drifting_weights: dict[int, Any] = {}
        self._lone_occasions: set[str] = set()
        self._was_asked = False
        self._declined_because: str | None = None

    def settings_of(self, owner: Any) -> Settings:
        """An optimizer keeps the settings that it first took a step with."""
        self._was_asked = True
        return self._owners.setdefault(owner, (self.settings, {}))[0]

    def exchanger(self, owner: Any, group: WorkerGroup, variables: Sequence[Any]) -> Exchanger:
        from disttrain_trainer.exchange.exchanger import Exchanger
        from disttrain_trainer.exchange.meter import Meter

        settings, exchangers = self.settings_of(owner), self._owners[owner][1]
        key = tuple(map(id, variables))
        if key not in exchangers:
            self._meter = self._meter or Meter(self._session)
            exchangers[key] = Exchanger(self._session.internals, settings, group, variables, self._meter)
            if settings.method == "periodic":
                self.drifting.append(exchangers[key])
                self._drifting_weights.update(zip(key, variables))
        return exchangers[key]

    def decline(self, settings: Settings, because: str) -> None:
        if settings.by_default:
            self._declined_because = f"The default, exact, is not used, because {because}."
            self._session.recorder.publish("exchange", self.statistics())
        elif self._session.plan.strategy != "Horovod":
            fallback = "gradients travel by TensorFlow's own exchange"
            self._session.note(
                f"Exchange method {settings.method} is not used, because {because}: {fallback}."
            )
            self._session.recorder.publish("exchange", self.statistics())

    def statistics(self) -> dict[str, Any]:
        reason = {"reason": self._declined_because} if self._declined_because else {}
        return (self._meter and self._meter.read()) or {**_NATIVE, **reason}

    def drifts(self, variable: Any) -> bool:
        """Whether workers hold different values of it. Keras's counters are trainable too, and do not."""
        return id(variable) in self._drifting_weights

    def synchronize(self) -> None:
        """Make the weights equal where the method has let them differ. All workers must call this."""
        for exchanger in self.drifting:
            exchanger.synchronize()

    def restart(self) -> None:
        """The group has other members now."""
        for _, exchangers in list(self._owners.values()):
            for exchanger in exchangers.values():
                exchanger.restart()

    def before_reading_weights(self, occasion: str) -> None:
        """Synchronize if all workers come here. A script may read on one only, where a collective would hang.

        An occasion where they once did not all come is let pass from then on.
        """
        import tensorflow as tf

        in_script = tf.executing_eagerly() and threading.current_thread() is threading.main_thread()
        if not in_script or occasion in self._lone_occasions:
            return
        for exchanger in self.drifting:
            meeting = exchanger.next_meeting()
            if meeting is None:
                continue
            if self._session.internals.meet(f"{self.drifting.index(exchanger)}-{meeting}", MEETING_SECONDS):
                exchanger.synchronize()
            else:
                self._lone_occasions.add(occasion)
                self._session.note(
                    f"Not every worker reached {occasion} within {MEETING_SECONDS} s, so periodic did not "
                    "average there, and this worker used its own weights. Have every worker do the same."
                )
                return

    def weights_overwritten(self) -> None:
        """Something other than a step has changed the weights, on each worker differently."""
        for exchanger in self.drifting:
            exchanger.is_overwritten = True

    def workers_connected(self) -> None:
        atexit.register(self._at_exit)

    def _at_exit(self) -> None:
        # Python sets `last_value` for an uncaught exception. A failed worker must not keep its peers waiting.
        if hasattr(sys, "last_value"):
            return
        with self._session.guard("Ending the gradient exchange"):
            self.before_reading_weights("the end of the script")  # The chief may be waiting to save.
            if self.settings.method != "native" and (
                self._session.recorder.steps or not self.settings.by_default
            ):
                if not self._was_asked:
                    self.decline(self.settings, "no Keras optimizer summed gradients")
                self._session.recorder.publish("exchange", self.statistics())
