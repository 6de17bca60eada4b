"""A progress bar that a quick call never imports, and that leaves nothing behind."""

import sys
import threading
import time
from typing import Any, Self

from ._options import as_flag

_DELAY = 2.0


def _is_watched() -> bool:
    """Whether standard error is a terminal or a notebook."""
    stream = sys.stderr
    if any(kind.__module__.startswith("ipykernel") for kind in type(stream).__mro__):
        return True
    try:
        return stream.isatty()
    except (AttributeError, ValueError):  # a host may replace it, close it or have none
        return False


class Progress:
    def __init__(self, wanted: bool | None, title: str, unit: str = "step") -> None:
        self.total: int | None = None
        self._forced = wanted is not None and as_flag("progress", wanted)
        self._waiting, self._labels = wanted is None or self._forced, (title, unit)
        self._started, self._count = time.monotonic(), 0
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, by: int = 1) -> None:
        self._count += by
        if self._bar is not None:
            self._bar.total = self.total
            self._bar.update(by)
        elif self._waiting and (self._forced or time.monotonic() > self._started + _DELAY):
            self._waiting = False
            if self._forced or _is_watched():
                self._bar = self._open()

    def refresh(self) -> None:
        self.advance(0)

    def _open(self) -> Any:
        from tqdm import tqdm

        # tqdm's own would start a thread, and its lock would fix multiprocessing's start method.
        quiet: Any = type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": threading.RLock()})
        title, unit = self._labels
        return quiet(
            desc=title, unit=unit, total=self.total, initial=self._count, miniters=0, smoothing=0
        )
