"""The model file, which docs/saving.md describes. Every later release must read version 1."""

import contextlib
import json
import os
import secrets
import shutil
import struct
import zlib
from typing import Any, get_args

import numpy as np

from ._label_json import decode_labels, encode_labels
from ._model import Model
from ._solvers.objective import StopReason
from ._types import Floats, PathLike

_MAGIC, _VERSION = b"fastlogreg\r\n", 1
# The magic, the version, the bytes of the header, and the count of numbers.
_PREFIX = struct.Struct("<12sIQQ")
_CHECKSUM = struct.Struct("<I")
# Parsed JSON can take thirty times the memory of its text.
_MAX_HEADER = 2**27
# What a header of any other form can raise on its way to a model.
_MALFORMED = (
    ArithmeticError,
    AttributeError,
    LookupError,
    OSError,
    RecursionError,
    TypeError,
    ValueError,
)


def _field(header: dict[str, Any], name: str, kind: type) -> Any:
    value = header[name]
    if type(value) is not kind or (isinstance(value, int) and value < 0):
        raise ValueError(f"{name} is invalid")
    return value


def _model_from(text: bytes, numbers: Floats) -> Model:
    header = json.loads(text)
    classes = decode_labels(header["classes"])
    n_features, n_history = _field(header, "n_features", int), _field(header, "n_history", int)
    outputs = _field(header, "n_outputs", int)
    if len(classes) < 2 or outputs not in (len(classes), 1 if len(classes) == 2 else None):
        raise ValueError(f"{len(classes)} classes do not go with {outputs} rows of coef")
    end = 2 + (1 + n_features) * outputs
    if len(numbers) != end + n_history:
        raise ValueError(f"{len(numbers)} numbers are given, where {end + n_history} are needed")
    names = header["feature_names"]
    if names is not None:
        names = tuple(_field(header, "feature_names", list))
        if len(names) != n_features or not all(type(name) is str for name in names):
            raise ValueError("feature_names must be a string for each feature")
    if header["stop_reason"] not in get_args(StopReason):
        raise ValueError("stop_reason is invalid")
    by_feature = numbers[2:end].reshape(-1, outputs).astype(np.float64)
    return Model(
        coef=by_feature[1:, 0] if outputs == 1 else by_feature[1:].T,
        intercept=float(by_feature[0, 0]) if outputs == 1 else by_feature[0],
        classes=classes,
        feature_names=names,
        objective=float(numbers[0]),
        history=numbers[end:].astype(np.float64),
        n_iter=_field(header, "n_iter", int),
        n_passes=float(numbers[1]),
        converged=_field(header, "converged", bool),
        stop_reason=header["stop_reason"],
        requires_offset=_field(header, "requires_offset", bool),
    )


def _replace(path: PathLike, parts: list[Any]) -> None:
    """Write a file that others see whole or not at all. A link stays one, and so do permissions."""
    target = os.path.realpath(os.fsdecode(path))
    if os.path.exists(target) and not os.path.isfile(target):
        raise ValueError(f"path must name a regular file, but {target!r} is not one.")
    temporary = os.path.join(os.path.dirname(target), f".fastlogreg-{secrets.token_hex(8)}")
    # Nobody else may open the new file until it has the old one's permissions.
    mode = 0o600 if os.path.exists(target) else 0o666
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        if error.filename == temporary:
            error.filename = os.fspath(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)


def save(model: Model, path: PathLike) -> None:
    coef = np.atleast_2d(model.coef)
    header = {
        "classes": encode_labels(np.asarray(model.classes)),
        "feature_names": None if model.feature_names is None else list(model.feature_names),
        "n_features": coef.shape[1],
        "n_outputs": len(coef),
        "n_history": len(model.history),
        "n_iter": int(model.n_iter),
        "converged": bool(model.converged),
        "stop_reason": model.stop_reason,
        "requires_offset": bool(model.requires_offset),
    }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_HEADER:
        raise ValueError(f"The model cannot be saved: its names take over {_MAX_HEADER} bytes.")
    intercepts = np.broadcast_to(model.intercept, len(coef))
    numbers = np.concatenate(
        ((model.objective, model.n_passes), intercepts, coef.T.ravel(), model.history), dtype="<f8"
    )
    try:
        _model_from(text, numbers)
    except _MALFORMED as error:
        raise ValueError(f"The model cannot be saved, as it would not load: {error}.") from None
    start = _PREFIX.pack(_MAGIC, _VERSION, len(text), len(numbers)) + text
    checksum = zlib.crc32(numbers.data, zlib.crc32(start))
    _replace(path, [start, numbers.data, _CHECKSUM.pack(checksum)])


def load(path: PathLike) -> Model:
    """The model that `Model.save` wrote. Nothing in the file is run as code.

    Raises:
        ValueError: The file is truncated, damaged, of another kind or from a newer release.
    """
    name = repr(os.fsdecode(path))
    with open(path, "rb") as file:
        prefix, size = file.read(_PREFIX.size), os.fstat(file.fileno()).st_size
        if not _MAGIC.startswith(prefix[: len(_MAGIC)]):
            raise ValueError(f"{name} is not a fastlogreg model file.")
        if len(prefix) < _PREFIX.size:
            raise ValueError(f"{name} is truncated: it has only {len(prefix)} bytes.")
        _, version, header_size, count = _PREFIX.unpack(prefix)
        if version > _VERSION:
            raise ValueError(
                f"{name} has format version {version}, which is newer than this release reads "
                f"({_VERSION}). Upgrade fastlogreg."
            )
        if size != (stated := _PREFIX.size + header_size + 8 * count + _CHECKSUM.size):
            fault = "truncated" if size < stated else "damaged"
            raise ValueError(f"{name} is {fault}: it has {size} bytes, but states {stated}.")
        if not version or header_size > _MAX_HEADER:
            raise ValueError(f"{name} is damaged: its version or its header's size is invalid.")
        text, body, checksum = file.read(header_size), file.read(8 * count), file.read()
    if checksum != _CHECKSUM.pack(zlib.crc32(body, zlib.crc32(prefix + text))):
        raise ValueError(f"{name} is damaged: its checksum does not match.")
    try:
        return _model_from(text, np.frombuffer(body, "<f8"))
    except _MALFORMED as error:
        raise ValueError(f"{name} is damaged: its header is invalid ({error!r:.200}).") from None
