"""Fit more rows than the workers can hold, at two sizes: `python -m benchmarks.large_data`.

The rows are generated afresh in each pass, chunk by chunk, so nothing is stored and the times include making them.
"""

import argparse
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import cvxpy as cp
import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster, get_worker

import cvxreg as cr

COLUMNS = 100
CHUNK_ROWS = 50_000
CHUNK_BYTES = 8 * COLUMNS * CHUNK_ROWS
TRUTH = np.concatenate([np.zeros(COLUMNS - 10), np.linspace(0.1, 1, 10)])
RISING = cr.CustomPenalty(lambda b: cp.sum(cp.pos(-cp.diff(b))))
HEADER = ["Workload", "GB", "Rows", "Seconds", "Seconds per GB", "Passes", "Worker MB", "Client MB", "Error"]


def features(block_id):
    """One chunk of uncentred columns, of which neighbours are correlated. The worker counts the chunks it makes."""
    worker = get_worker()
    worker.chunks_made = getattr(worker, "chunks_made", 0) + 1
    columns = np.random.default_rng([0, block_id[0]]).random((COLUMNS, CHUNK_ROWS))
    for place in range(1, COLUMNS):
        columns[place] += 0.5 * columns[place - 1]
    return columns.T


def response(X, block_id):
    """A linear signal plus logistic noise, so that its sign follows a logistic model with the same coefficients."""
    return X @ TRUTH - TRUTH.sum() + np.random.default_rng([1, block_id[0]]).logistic(size=len(X))


def lasso_path(X, y):
    return cr.lasso(1.0).path(X, y)[-1]


def custom_logistic(X, y):
    return cr.Model(cr.LogisticLoss(), cr.L1() + RISING, lam=1e-4).fit(X, y > 0)


WORKLOADS = {"Lasso path, 100 points": lasso_path, "Logistic, L1 + custom penalty": custom_logistic}


@contextmanager
def peak_memory(pids) -> Iterator[np.ndarray]:
    """The largest resident size of each process, in bytes, sampled every 10 ms."""
    processes, peaks, done = [psutil.Process(pid) for pid in pids], np.zeros(len(pids)), threading.Event()

    def watch():
        while not done.wait(0.01):
            np.maximum(peaks, [process.memory_info().rss for process in processes], out=peaks)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def measure(client, workload, chunks):
    """The cells of one row of the table, after its name."""
    X = da.map_blocks(features, chunks=((CHUNK_ROWS,) * chunks, (COLUMNS,)), meta=np.empty((0, 0)))
    y = X.map_blocks(response, drop_axis=1, meta=np.empty(0))
    workers = client.run(os.getpid)
    with peak_memory([os.getpid(), *workers.values()]) as peaks:
        start = time.perf_counter()
        fit = workload(X, y)
        seconds = time.perf_counter() - start
    if client.run(os.getpid) != workers:
        raise SystemExit("A worker was restarted, probably for exceeding its memory limit.")
    made = sum(client.run(lambda dask_worker: vars(dask_worker).pop("chunks_made", 0)).values())
    size, error = X.nbytes / 1e9, np.abs(fit.coef - TRUTH).max()
    timing = [f"{size:.2f}", f"{len(X):,}", f"{seconds:.1f}", f"{seconds / size:.2f}", f"{made / chunks:g}"]
    return [*timing, f"{peaks[1:].max() / 1e6:.0f}", f"{peaks[0] / 1e6:.0f}", f"{error:.3f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8.0, help="the size of X; a quarter of it is run too")
    chunks = max(4, int(np.ceil(parser.parse_args().gigabytes * 1e9 / CHUNK_BYTES)))
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB"}
    with LocalCluster(host="127.0.0.1", dashboard_address=None, **workers) as cluster, Client(cluster) as client:
        for cells in (HEADER, ["---"] * len(HEADER)):
            print("|", " | ".join(cells), "|")
        for name, workload in WORKLOADS.items():
            measure(client, workload, 2)  # imports and compiles
            for count in (chunks // 4, chunks):
                print("|", " | ".join([name, *measure(client, workload, count)]), "|", flush=True)
    print("\nTwo workers of one thread and 1 GB each. Memory is the peak of one process; the client's includes the")
    print("scheduler. Error is the largest distance from a coefficient that generated the data.")


if __name__ == "__main__":
    main()
