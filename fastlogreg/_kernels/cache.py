"""A disk cache for kernels that is safe for upgrades, concurrent writers and read-only images.

Numba's own misses an edit to a callee's file, passes over a folder that it cannot write, and
numbers its files as it meets signatures, so that two processes can give one number to different
code. Here each signature has one file, named for all that shapes its machine code.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, serialize
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

_KERNELS = Path(__file__).parent
_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _read_revision() -> str | None:
    """A digest of the kernels and their compiler; None without the sources, as in a zip file."""
    with contextlib.suppress(OSError):
        files = sorted(_KERNELS.rglob("[!.]*.py"))
        if sources := [hashlib.sha256(file.read_bytes()).digest() for file in files]:
            return _digest(sources, numba.__version__, llvmlite.__version__)
    return None


# Read at import: after an upgrade, the files no longer describe the code that this process holds.
_REVISION = _read_revision()


def _folders(function: Callable[..., Any]) -> Iterator[Path]:
    """Numba's cache folders, in its order."""
    if numba.config.CACHE_DIR:
        yield Path(caching.UserProvidedCacheLocator(function, __file__).get_cache_path())
    yield _KERNELS / "__pycache__"
    # With no home, "~" stays as it is, and pickles would be read from the working directory.
    personal = Path(caching.UserWideCacheLocator(function, __file__).get_cache_path())
    if personal.is_absolute():
        yield personal


def _read(file: Path) -> bytes | None:
    """The payload, if it is intact. Damaged machine code would unpickle, and then crash."""
    with contextlib.suppress(OSError):
        content = file.read_bytes()
        payload = content[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() == content[:_CHECKSUM_BYTES]:
            return payload
    return None


def _write(file: Path, payload: bytes) -> None:
    # Not tempfile's, whose files other users cannot read.
    draft = file.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        draft.write_bytes(hashlib.sha256(payload).digest() + payload)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _is_writable(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return True
    return False


class _KernelCache(caching.NullCache):
    """One signature of one kernel, in the first folder that holds it or can be written."""

    def __init__(self, function: Callable[..., Any], signature: object) -> None:
        self._function = function
        machine = cpu_target.target_context.codegen().magic_tuple()
        settings = [getattr(numba.config, name) for name in _SETTINGS]
        python = sys.implementation.cache_tag, getattr(sys, "abiflags", "")
        self._target = _digest(machine, settings, python)
        variant = _digest(function.__module__, function.__qualname__, signature)
        self._name = f"{function.__name__}-{variant}-{self._target}-{_REVISION}.kernel"
        self._destination: Path | None = None

    def load_overload(self, sig: object, target_context: Any) -> object:
        for folder in _folders(self._function):
            if payload := _read(folder / self._name):
                # Numba would refresh the whole context here, which imports SciPy and takes far
                # longer than the load. Compiled code needs only the runtime's symbols.
                rtsys.initialize(target_context)
                return CompileResult._rebuild(target_context, *pickle.loads(payload))
            if _is_writable(folder):
                self._destination = folder
                break
        return None

    def save_overload(self, sig: object, result: Any) -> None:
        folder = self._destination
        # Dynamic globals are addresses in this process.
        if folder is None or result.library.has_dynamic_globals or _read_revision() != _REVISION:
            return
        # A full disk costs the next process a compilation, and this one nothing.
        with contextlib.suppress(OSError):
            _write(folder / self._name, serialize.dumps(result._reduce()))
            # Other targets' files stay: unlike machines may share the folder.
            for file in folder.glob(f"*-{self._target}-*.kernel"):
                if not file.stem.endswith(f"-{_REVISION}"):
                    file.unlink(missing_ok=True)


def disk_cache(function: Callable[..., Any], signature: object) -> object:
    """The cache for one signature of a kernel; a null one if an edit to it could go unseen."""
    if _REVISION is None or not function.__module__.startswith(f"{__package__}."):
        return caching.NullCache()
    return _KernelCache(function, signature)


def cached_code(function: Callable[..., Any], variant: object, build: Callable[[], bytes]) -> bytes:
    """Machine code for another kind of processor, which `variant` and the sources determine."""
    if _REVISION is None:
        return build()
    stem = f"{function.__name__}-{_digest(variant)}"
    for folder in _folders(function):
        if code := _read(file := folder / f"{stem}-{_REVISION}.cubin"):
            return code
        if _is_writable(folder):
            code = build()
            with contextlib.suppress(OSError):
                if _read_revision() == _REVISION:
                    for stale in folder.glob(f"{stem}-*.cubin"):
                        stale.unlink(missing_ok=True)
                    _write(file, code)
            return code
    return build()
