"""A real Dask cluster, whose workers are processes on loopback."""

from contextlib import contextmanager

import dask
from distributed import LocalCluster

# Each process would otherwise sample its own stack and clock many times a second, for a dashboard that nobody sees.
UNWATCHED = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}


@contextmanager
def local_cluster(n_workers, threads_per_worker):
    with (
        dask.config.set(UNWATCHED),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=threads_per_worker,
            silence_logs=50,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
    ):
        yield cluster
