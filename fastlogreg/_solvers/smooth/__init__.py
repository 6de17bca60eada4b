"""Fits with a ridge or no penalty. `route.py` is the way in."""
