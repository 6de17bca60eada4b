"""Class labels as JSON that keeps their types. Reading builds only the types listed here."""

import datetime
import re
import uuid
import zoneinfo
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from ._types import Array

_FIXED_WIDTH = re.compile(
    r"[<>|](b1|[iu][1248]|f[248]|[SU]\d{1,8}|[Mm]8(\[([1-9]\d{0,8})?[A-Za-z]{1,2}\])?)"
)
_BY_NAME: dict[str, np.dtype[Any]] = {
    "object": np.dtype(object),
    "string": np.dtypes.StringDType(),
    "longdouble": np.dtype(np.longdouble),
}
# A few bytes of text can ask for a width of gigabytes.
_MAX_BYTES = 2**26


def _pandas() -> Any:
    return import_module("pandas")


def _moment(label: Any) -> tuple[str, str]:
    return label.isoformat(), getattr(label.tzinfo, "key", None) or ""


def _in_zone(moment: Any, zone: str) -> Any:
    return moment.astimezone(zoneinfo.ZoneInfo(zone)) if zone else moment


# Each type's parts, which are labels in turn, and the label that they make.
_TYPES: dict[str, tuple[Callable[[Any], Sequence[Any]], Callable[..., Any]]] = {
    "builtins.bytes": (lambda label: [label.hex()], bytes.fromhex),
    "builtins.float": (lambda label: [label.hex()], float.fromhex),
    "builtins.tuple": (tuple, lambda *parts: parts),
    "datetime.date": (lambda label: [label.isoformat()], datetime.date.fromisoformat),
    "datetime.time": (lambda label: [label.isoformat()], datetime.time.fromisoformat),
    "datetime.datetime": (
        _moment,
        lambda text, zone: _in_zone(datetime.datetime.fromisoformat(text), zone),
    ),
    "datetime.timedelta": (
        lambda label: (label.days, label.seconds, label.microseconds),
        datetime.timedelta,
    ),
    "uuid.UUID": (lambda label: [label.hex], uuid.UUID),
    "pandas.Interval": (
        lambda label: (label.left, label.right, label.closed),
        lambda *parts: _pandas().Interval(*parts),
    ),
    "pandas.Period": (
        lambda label: (label.ordinal, label.freqstr),
        lambda ordinal, frequency: _pandas().Period(ordinal=ordinal, freq=frequency),
    ),
    "pandas.Timedelta": (lambda label: [label.asm8], lambda span: _pandas().Timedelta(span)),
    "pandas.Timestamp": (
        lambda label: (*_moment(label), label.unit),
        lambda text, zone, unit: _in_zone(_pandas().Timestamp(text).as_unit(unit), zone),
    ),
}


def _encode(label: Any) -> Any:
    kind = type(label)
    if kind in (str, int, bool):
        return label
    if isinstance(label, np.generic):
        return encode_labels(np.array([label]))
    if (tag := f"{kind.__module__.partition('.')[0]}.{kind.__name__}") not in _TYPES:
        raise TypeError(
            f"The classes cannot be saved: {label!r} is a {kind.__name__}, which only its own code "
            "could rebuild. Fit on strings or numbers instead."
        )
    return [tag, *map(_encode, _TYPES[tag][0](label))]


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        return decode_labels(value, 4 * len(str(value)))[0]
    if isinstance(value, list):
        return _TYPES[value[0]][1](*map(_decode, value[1:]))
    if not isinstance(value, str | int):
        raise ValueError(f"{value!r} is no label")
    return value


def encode_labels(labels: Array) -> dict[str, Any]:
    dtype = labels.dtype
    name = {"O": "object", "T": "string", "g": "longdouble"}.get(dtype.char, dtype.str)
    if dtype.kind in "Mm":
        values = labels.astype(np.int64).tolist()
    else:
        values = list(map(str, labels)) if name == "longdouble" else labels.tolist()
    return {"dtype": name, "values": list(map(_encode, values))}


def decode_labels(described: dict[str, Any], most_bytes: int = _MAX_BYTES) -> Array:
    name, values = described["dtype"], described["values"]
    dtype = np.dtype(name) if _FIXED_WIDTH.fullmatch(name) else _BY_NAME[name]
    if not isinstance(values, list) or dtype.itemsize * len(values) > most_bytes:
        raise ValueError(f"the classes must be a list that takes at most {most_bytes} bytes")
    labels = np.empty(len(values), dtype)
    with np.errstate(all="raise"):
        for at, value in enumerate(values):
            labels[at] = _decode(value)
    return labels
