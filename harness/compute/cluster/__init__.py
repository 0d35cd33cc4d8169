"""Runs replicas on the workers of a Dask cluster."""
