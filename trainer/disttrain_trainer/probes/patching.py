"""Puts a probe around a framework's method without changing how AutoGraph treats the user's code."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def wrap(owner: type, name: str, around: Callable[..., Any]) -> None:
    """Turn calls of a method into `around(original, self, ...)`, in the class that defines it."""
    definer = next(base for base in owner.__mro__ if name in vars(base))
    setattr(definer, name, wrapped(vars(definer)[name], around))


def wrapped(original: Callable[..., Any], around: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that calls `around(original, ...)`."""

    @functools.wraps(original, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    # AutoGraph calls a function with this mark as it is. `do_not_convert` would also switch conversion off
    # for everything beneath, the user's layers included.
    wrapper.autograph_info__ = None  # type: ignore[attr-defined]
    return wrapper
