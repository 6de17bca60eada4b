"""Everything compiled. Kernels see arrays and numbers, never Python objects."""
