"""Checks on options, made once at the door."""

import math
import numbers
from typing import Any

import numpy as np

from ._data.table import describe


def as_number(name: str, value: Any, *, least: float = -math.inf) -> float:
    if type(value) is not float:
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a real number, not {type(value).__name__}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, but is {describe(value)}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least:g}, but is {value}.")
    return float(value)


def as_ratio(name: str, value: Any) -> float:
    if (ratio := as_number(name, value, least=0)) > 1:
        raise ValueError(f"{name} must be at most 1, but is {ratio}.")
    return ratio


def as_count(name: str, value: Any, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, but is {value}.")
    return int(value)


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def as_threads(n_threads: int | None) -> int | None:
    return None if n_threads is None else as_count("n_threads", n_threads, least=1)
