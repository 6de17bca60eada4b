"""The GPU's checks, and what lets them run without one."""
