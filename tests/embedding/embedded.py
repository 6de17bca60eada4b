"""What the scripts of these tests share. They run in fresh processes, and import it by name."""

import ctypes
import hashlib
import os
import signal
import threading

import numpy as np
from numba.core import event

import fastlogreg as flr


def problem(n_rows, n_features, dtype=np.float64, order="C", center=0.0):
    """Correlated columns and noisy labels, made without BLAS so that their bits never vary."""
    generator = np.random.default_rng(n_rows + n_features)
    X = generator.standard_normal((n_rows, n_features), dtype)
    X += generator.standard_normal((n_rows, 1), dtype)
    y = X[:, 0] - X[:, -1] + generator.logistic(size=n_rows) > 0
    X += center
    return np.asarray(X, order=order), y


def recast(X, classes, index_type=None, share=0.1):
    """X and labels of that many classes; with an `index_type`, a share of X's entries as CSR."""
    generator = np.random.default_rng(classes)
    if index_type:
        # Imported late, as other tests watch what the package imports.
        from scipy.sparse import csr_array

        X = X * (generator.random(X.shape) < share)
    y = (X[:, np.arange(classes) % X.shape[1]] + generator.gumbel(size=(len(X), classes))).argmax(1)
    y[:classes] = range(classes)
    if index_type:
        X = csr_array(X)
        X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
    return X, y


def answer(X, y, n_threads=None, l2=1.0):
    """A digest of every bit of a fit and of what is computed from it."""
    model = flr.fit(X, y, l2=l2, n_threads=n_threads)
    assert model.converged
    results = (
        model.coef,
        model.intercept,
        model.history,
        model.n_passes,
        model.predict_proba(X, n_threads=n_threads),
        *flr.loss_and_gradient(X, y, model.coef / 2, n_threads=n_threads),
    )
    return hashlib.sha256(b"".join(np.asarray(each).tobytes() for each in results)).hexdigest()


def threaded_answer(_=None):
    """The answer to a problem that is large enough to use the pool."""
    return answer(*problem(120_000, 8), n_threads=2)


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "fastlogreg"]


def watch_compiler():
    """A list that gains the name of each function that Numba compiles from now on."""
    names = []

    class Listener(event.Listener):
        def on_start(self, started):
            names.append(started.data["dispatcher"].py_func.__name__)

        def on_end(self, ended):
            pass

    event.register("numba:compile", Listener())
    return names


def compiles_sigmoid():
    """Whether a first call, which must be right, has to compile its kernel."""
    compiled = watch_compiler()
    assert flr.sigmoid(0.0) == 0.5
    return bool(compiled)


def succeeds_in_fork(check):
    if (child := os.fork()) == 0:
        signal.alarm(120)  # ends a child that hangs
        status = 1
        try:
            status = 0 if check() else 1
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


def obey_permissions():
    """Make permission bits bind root too, by giving up this thread's Linux capabilities.

    Changing user instead would lose a Python that is installed under root's home.
    """
    if os.geteuid() == 0:
        header = (ctypes.c_uint32 * 2)(0x20080522, 0)  # _LINUX_CAPABILITY_VERSION_3, this thread
        assert ctypes.CDLL(None).capset(header, (ctypes.c_uint32 * 6)()) == 0
