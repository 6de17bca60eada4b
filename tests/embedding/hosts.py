"""Run scripts in fresh interpreters, against a private copy of the package."""

import contextlib
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

PACKAGE = Path(importlib.util.find_spec("fastlogreg").origin).parent
PRELUDE = (
    "import os, sys, threading, time, numpy as np, fastlogreg as flr\nfrom embedded import *\n"
)
# Only a hang takes this long.
TIMEOUT = 900

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or Linux calls")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork or signals")


class Install:
    """A copy of the package, with a cache of its own beside its kernels."""

    def __init__(self, root):
        self.root = root
        self.kernels = root / "fastlogreg/_kernels"
        self.cache = self.kernels / "__pycache__"

    def copy_from(self, package, *, cache=False):
        ignore = None if cache else shutil.ignore_patterns("__pycache__")
        shutil.copytree(package, self.root / "fastlogreg", ignore=ignore)
        return self

    def cached(self):
        return sorted(self.cache.glob("*.kernel"))

    @contextlib.contextmanager
    def start(self, script, *, prelude=PRELUDE, **variables):
        """A variable set to None is removed. Nothing that the script starts outlives the block."""
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("NUMBA_", "OMP_", "XDG_"))
        }
        environment["PYTHONPATH"] = f"{self.root}{os.pathsep}{Path(__file__).parent}"
        environment |= variables
        with tempfile.TemporaryDirectory() as folder:
            # A file, because spawned children import their parent's script.
            Path(folder, "script.py").write_text(prelude + textwrap.dedent(script))
            with subprocess.Popen(
                [sys.executable, "-W", "error", "script.py"],
                cwd=folder,
                env={name: str(value) for name, value in environment.items() if value is not None},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            ) as process:
                try:
                    yield process
                finally:
                    if process.returncode is None and os.name == "posix":
                        os.killpg(process.pid, signal.SIGKILL)
                    process.kill()

    def run(self, script, **options):
        with self.start(script, **options) as process:
            return output(process)


def output(process):
    """What a script printed. It must exit cleanly, with nothing on stderr."""
    printed, errors = process.communicate(timeout=TIMEOUT)
    assert process.returncode == 0, errors
    assert not errors, errors
    return printed.strip()
