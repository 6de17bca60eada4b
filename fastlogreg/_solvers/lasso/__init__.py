"""Fits with a lasso or bounds, and paths. `path.py` is the way in."""
