"""Numba's disk cache, made safe for upgrades, concurrent writers and read-only images."""

import contextlib
import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.registry import cpu_target


@functools.cache
def _environment_digest() -> bytes:
    """All that shapes the machine code. Numba alone would miss an edit to a callee's file."""
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parent.glob("*.py*")):
        digest.update(source.read_bytes())
    target = cpu_target.target_context.codegen().magic_tuple()
    settings = (numba.__version__, sys.version, numba.config.BOUNDSCHECK, int(numba.config.OPT))
    digest.update(repr((target, settings)).encode())
    return digest.digest()


class _KernelCache(caching.FunctionCache):
    """The files of one signature of one kernel, in the first of Numba's folders that serves.

    Numba numbers the data files of a function as it meets signatures, so two processes can
    give one number to different code. With a name per signature, racing writers agree.
    """

    def __init__(self, function: Callable[..., Any], signature: object) -> None:
        key = hashlib.sha256(_environment_digest() + repr(signature).encode()).hexdigest()[:24]
        name = f"{function.__name__}-{key}"

        def or_filled(locator: Any) -> type:
            # Numba passes over a folder that it cannot write, even one that warmup() filled.
            class Locator(locator):
                def ensure_cache_path(self) -> None:
                    if not Path(self.get_cache_path(), f"{name}.1.nbc").exists():
                        super().ensure_cache_path()

            return Locator

        class Implementation(caching.CompileResultCacheImpl):
            _locator_classes = (
                or_filled(caching.UserProvidedCacheLocator),
                or_filled(caching.InTreeCacheLocator),
                or_filled(caching.UserWideCacheLocator),
            )

            def get_filename_base(self, fullname: str, abiflags: str) -> str:
                return name

        self._impl_class = Implementation
        super().__init__(function)

    def load_overload(self, sig: object, target_context: object) -> object:
        try:
            return super().load_overload(sig, target_context)
        except (OSError, EOFError, pickle.UnpicklingError):
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: object, data: object) -> None:
        # A full disk costs the next process a compilation, and this one nothing.
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(sig, data)


def disk_cache(function: Callable[..., Any], signature: object) -> object:
    """The cache for one signature of a kernel; a null one where no folder can be written."""
    try:
        return _KernelCache(function, signature)
    except RuntimeError:
        return caching.NullCache()
