"""Exact Hessians, and the searches that rest on them. `likelihood.py` is the way in."""
