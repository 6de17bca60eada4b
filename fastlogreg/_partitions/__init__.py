"""The door that `Batches` and Dask collections share. Both hand it one batch of rows at a time."""
