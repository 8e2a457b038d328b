"""Running on a Dask cluster: the same batches, in the same kind of worker, started by Dask's workers."""
