"""One table of workloads, and the three runners that it feeds: compare, pytest and asv.

asv imports every module here, so the peers and matplotlib are imported where they are used.
"""

import os

# Pinning OpenBLAS to a generic CPU slows the peers alone. It reads these when NumPy loads.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
