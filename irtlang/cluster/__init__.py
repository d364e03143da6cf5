"""Several machines, on Dask. `connection` joins a cluster, and `workers` gives it work.

`backends/distributed.py` shares the passes over persons through these. Dask is an optional extra,
so it is imported only once a cluster is asked for.
"""
