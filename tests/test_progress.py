import io
import sys

import pytest

import fastlogreg as flr
from fastlogreg import _progress

CALLS = {
    "fit": flr.fit,
    "gradient_descent": flr.gradient_descent,
    "fit_path": lambda *data, **options: flr.fit_path(*data, strengths=3, **options),
    "fit_cv": lambda *data, **options: flr.fit_cv(*data, strengths=3, **options),
}


class Terminal(io.StringIO):
    def isatty(self):
        return True


Notebook = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    ("stream", "slow", "progress", "shown"),
    [
        (Terminal, True, None, True),
        (Notebook, True, None, True),
        (Terminal, False, None, False),
        (Terminal, True, False, False),
        (io.StringIO, True, None, False),
        (io.StringIO, False, True, True),
    ],
)
def test_when_a_bar_is_shown(monkeypatch, make_rows, name, stream, slow, progress, shown):
    monkeypatch.setattr(_progress, "_DELAY", -1.0 if slow else 1e9)
    monkeypatch.setattr(sys, "stderr", stream())
    CALLS[name](*make_rows(), progress=progress)
    written = sys.stderr.getvalue()
    assert (name in written and written.endswith("\n")) if shown else written == ""
    assert ("100%" in written) == (shown and name in ("fit_path", "fit_cv"))


def test_a_bar_leaves_the_host_as_it_was(python_in_tmp):
    script = """
import multiprocessing, sys, threading
import fastlogreg as flr
data = [[0], [1], [1], [0]], [0, 1, 0, 1]
flr.fit(*data)
assert "tqdm" not in sys.modules
flr.fit(*data, progress=True)
print(threading.active_count(), multiprocessing.get_start_method(allow_none=True))
"""
    assert python_in_tmp("-c", script).stdout.split() == ["1", "None"]
