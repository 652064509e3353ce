"""Makes `fit` in Keras 3 and tf-keras save itself, and resume in the middle of an epoch.

A position is an epoch, the steps that are done in it and of how many, and the history of the epochs before.
"""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from disttrain_trainer import recorder
from disttrain_trainer.checkpoint import variables
from disttrain_trainer.checkpoint.folder import CheckpointError
from disttrain_trainer.checkpoint.keeper import Keeper
from disttrain_trainer.probes import patching

# Where the `fit` that is starting should begin: its epoch, and until that has begun, its step.
_start: dict[str, int] = {}


def install(keras: ModuleType) -> None:
    keras3 = hasattr(keras, "ops")
    if keras3 and keras.backend.backend() != "tensorflow":
        return
    callback_class = type("Checkpoints", (_Checkpoints, keras.callbacks.Callback), {})
    signature = inspect.signature(keras.Model.fit)

    def fit(original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(model, *args, **kwargs)
        given = call.arguments.get("callbacks") or []
        given = [given] if isinstance(given, keras.callbacks.Callback) else given
        if not isinstance(given, (list, tuple)) or any("BackupAndRestore" in type(c).__name__ for c in given):
            recorder.note("A `fit` with a CallbackList or BackupAndRestore is not saved by spec.checkpoint.")
            return original(model, *args, **kwargs)
        optimizers = {id(each): each for each in (model.optimizer, *vars(model).values())}
        keeper = Keeper([model, *filter(variables.is_optimizer, optimizers.values())])
        call.arguments["callbacks"] = [*given, callback_class(keeper, call.arguments.get("initial_epoch", 0))]
        with ExitStack() as stack:
            # A coordinator's steps run elsewhere, so it is in a state to save only between epochs.
            if not _coordinates(model):
                stack.enter_context(keeper.catching_sigterm())
            stack.callback(_start.clear)
            if keras3:
                stack.callback(setattr, model, "_initial_epoch", None)
            return original(*call.args, **call.kwargs)

    patching.wrap(keras.Model, "fit", fit)
    if keras3:
        trainer = importlib.import_module("keras.src.backend.tensorflow.trainer")
        patching.wrap(trainer.TFEpochIterator, "_enumerate_iterator", _rest_of_the_epoch)
    else:
        patching.wrap(keras.Model, "_maybe_load_initial_counters_from_ckpt", _initial_counters)


def _coordinates(model: Any) -> bool:
    return bool(getattr(model.distribute_strategy, "_should_use_with_coordinator", False))


def _initial_counters(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return (_start["epoch"], _start.pop("step")) if _start else original(*args, **kwargs)


def _rest_of_the_epoch(original: Callable[..., Iterator[Any]], epochs: Any) -> Iterator[Any]:
    """Keras 3 yields step numbers with an iterator that it has not advanced, so skipping reads no data."""
    done = _start.pop("step", 0)
    return (each for each in original(epochs) if each[1] >= done)


class _Checkpoints:
    """The methods of a Keras callback."""

    model: Any
    params: dict[str, Any]

    def __init__(self, keeper: Keeper, first_epoch: int) -> None:
        super().__init__()
        # Else tf-keras would wait for the device at every step, to convert the logs.
        self._supports_tf_logs = True
        self._keeper = keeper
        self._first_epoch = self._epoch = first_epoch
        self._step = 0
        self._history: list[dict[str, float]] = []
        self._trained = self._had_stopped = False

    def on_train_begin(self, logs: Any = None) -> None:
        position = self._keeper.resume()
        if not position or position["epoch"] < self._first_epoch:
            return
        self._history, self._had_stopped = position["history"], position["stopped"]
        epoch, length = min(position["epoch"], self.params["epochs"]), self.params.get("steps") or 0
        # With another number of workers, an epoch has another length.
        step = position["step"] * length // position["steps"] if position["steps"] else 0
        if not self._keeper.is_restored:
            over = self._had_stopped or epoch == self.params["epochs"]
            if _coordinates(self.model) or (over and not length):
                raise CheckpointError(
                    "spec.checkpoint cannot restore variables that do not exist yet; "
                    "build the model's layers and optimizers before `fit`"
                )
            if length and not step and epoch > self._first_epoch:
                epoch, step = epoch - 1, length
                del self._history[-1:]
        # Keras cannot end an epoch in which it took no step.
        if step and (step >= length or not self._keeper.is_restored):
            step = min(step, length) - 1
            self._keeper.undo_next_step()
        elif self._had_stopped:
            epoch = self.params["epochs"]
        _start.update(epoch=epoch, step=step)
        if hasattr(self.model, "_initial_epoch"):
            self.model._initial_epoch = epoch

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch, self._step, self._trained = epoch, 0, True

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._step = batch + 1
        if self._had_stopped:
            self.model.stop_training = True
        if not _coordinates(self.model):
            self._keeper.after_step(self._position())

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        if not _coordinates(self.model):
            self._keeper.between_steps(self._position())

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        numbers = {name: value for name, value in (logs or {}).items() if not getattr(value, "shape", ())}
        with recorder.guard("Keeping an epoch's history"):
            self._history.append({name: float(value) for name, value in numbers.items()})
        self._epoch, self._step = epoch + 1, 0
        self._keeper.after_step(self._position())

    def on_train_end(self, logs: Any = None) -> None:
        self._complete_history()
        if self._trained:
            self._keeper.finish(self._position())

    def _position(self) -> dict[str, Any]:
        return {
            "epoch": self._epoch,
            "step": self._step,
            "steps": self.params.get("steps"),
            "history": self._history,
            "stopped": bool(self.model.stop_training),
        }

    def _complete_history(self) -> None:
        """What `fit` returns also covers the epochs of earlier attempts."""
        history = getattr(self.model, "history", None)
        if history is None:
            return
        earlier = self._history[: len(self._history) - len(history.epoch)]
        for logs in reversed(earlier):
            for name, value in logs.items():
                history.history.setdefault(name, []).insert(0, value)
        history.epoch[:0] = range(self._first_epoch, self._first_epoch + len(earlier))
