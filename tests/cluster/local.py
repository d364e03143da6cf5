"""Dask clusters on loopback."""

from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def local_cluster(**options):
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "threads_per_worker": 1, "memory_limit": 0} | options
    with (
        LocalCluster(dashboard_address=None, scheduler_kwargs=quiet, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def tasks_done(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


@contextmanager
def every_worker_working(client, least=1):
    """Fails unless each worker runs at least so many tasks within the block."""
    before = tasks_done(client)
    yield
    assert min(n - before.get(worker, 0) for worker, n in tasks_done(client).items()) >= least
