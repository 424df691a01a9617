"""Fitting on a Dask cluster. Dask loads only once a cluster is used."""
