"""Batches and Dask collections, against the oracle and against the fit in memory."""
