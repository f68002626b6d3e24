"""Downscale a large simulated map from Zarr to Zarr on a local cluster, beside a map a tenth its size."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr
from _fields import cell_means, simulated
from distributed import Client, LocalCluster

import meanprocess as mp

CELL_SIDE, PATTERN_SIDE = 10, 1000


def peak_memory():
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def run(client, pixels, folder):
    side = round(pixels**0.5 / CELL_SIDE) * CELL_SIDE
    axis, repeats = np.arange(side) * 1000.0, -(-side // PATTERN_SIDE)
    # The pattern is periodic, so it tiles with no edge.
    truth, height = (
        xr.DataArray(
            da.tile(da.from_array(each.values), (repeats, repeats))[:side, :side],
            {"y": axis, "x": axis},
            name=each.name,
        )
        for each in simulated(PATTERN_SIDE)
    )
    height.to_dataset().to_zarr(folder / "fine.zarr", consolidated=False, mode="w")
    coarse, start = cell_means(truth, CELL_SIDE).compute(), time.perf_counter()
    result = mp.downscale(coarse, xr.open_zarr(folder / "fine.zarr", consolidated=False))
    result.to_zarr(folder / "result.zarr", consolidated=False, mode="w")
    seconds, peaks = time.perf_counter() - start, [round(each) for each in client.run(peak_memory).values()]
    error = float(
        np.sqrt(((xr.open_zarr(folder / "result.zarr", consolidated=False).tas - truth) ** 2).mean(skipna=False))
    )
    print(
        f"{side**2:,} pixels: {seconds:.0f} s, {1e6 * seconds / side**2:.1f} µs a pixel, RMSE {error:.3f}; "
        f"peak MB: workers {peaks}, client {peak_memory():.0f}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pixels", type=int, default=25_000_000)
    pixels = parser.parse_args().pixels
    # As the manual advises: with Dask's own setting, workers hand every block's memory back to the system.
    os.environ |= {"MALLOC_TRIM_THRESHOLD_": "268435456", "MALLOC_MMAP_THRESHOLD_": "33554432"}
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GB", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client, tempfile.TemporaryDirectory() as folder:
        for size in (pixels // 10, pixels):
            run(client, size, Path(folder))
