"""The GPU's kernels. Only `toolkit` imports numba-cuda."""
