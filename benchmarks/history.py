"""The workloads under asv, which tracks them from commit to commit."""

import warnings

import fastlogreg as flr

from .timing import extra_bytes
from .workloads import SCALE, STARTUP, WORKLOADS, run_program


class Workloads:
    params = (list(WORKLOADS),)
    param_names = ("workload",)
    # asv sets up again for every sample, and the data takes longer to make than to fit.
    rounds, repeat, timeout = 1, (3, 10, 5.0), 300

    def setup(self, key):
        # The descent stops at a fixed step on purpose.
        warnings.simplefilter("ignore", flr.ConvergenceWarning)
        workload = WORKLOADS[key]
        self.call = workload.prepare(workload.load(SCALE))
        self.call()  # Compiles.

    def time_call(self, key):
        self.call()

    def peakmem_call(self, key):
        self.call()

    # The peak above is mostly X, which would hide a change in the library's own share.
    def track_extra_memory(self, key):
        return extra_bytes(self.call)

    track_extra_memory.unit = "bytes"


class Startup:
    params = (list(STARTUP),)
    param_names = ("program",)
    rounds, repeat, number, warmup_time, timeout = 1, 3, 1, 0, 300

    def setup(self, key):
        if key == "startup/warm-fit":
            run_program(STARTUP[key][0])

    def timeraw_program(self, key):
        return STARTUP[key][0]
