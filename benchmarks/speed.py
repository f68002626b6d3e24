"""Time each job beside its scikit-learn or SciPy peer, and at ten times the size. Each runs in a fresh process."""

import multiprocessing
import resource
import sys
import time
import timeit
import warnings

import numpy as np
import pandas as pd
import xarray as xr
from _fields import cell_means, fractal, simulated
from scipy.spatial.distance import cdist
from scipy.stats import permutation_test
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

import meanprocess as mp
from meanprocess._threads import threads
from meanprocess.embeddings import Embeddings, bag_weights, inner


def regression(x, y):
    return GaussianProcessRegressor(1.0 * Matern(x.std(axis=0), nu=1.5) + WhiteKernel(0.01), normalize_y=True).fit(x, y)


def grid(pixels, peer=False, steps=1, n_jobs=None):
    truth, height = simulated(round(pixels**0.5 / 9) * 9)
    coarse = cell_means(truth, 9)
    slices = coarse * pd.Series(np.arange(1.0, steps + 1)).rename_axis("time").to_xarray()
    places = [each.to_dataframe().index.to_frame().to_numpy() for each in (coarse, truth)]

    def point_kriging():
        model = regression(places[0], coarse.values.ravel())
        return [model.predict(part, return_std=True) for part in np.array_split(places[1], pixels // 5000)]

    return point_kriging if peer else lambda: mp.downscale(slices, height, n_jobs=n_jobs)


def sources(pixels, stations=0, dates=0):
    truth, height = simulated(round(pixels**0.5 / 9) * 9)
    coarse, rng, options = cell_means(truth, 9), np.random.default_rng(0), {}
    if stations:
        readings = truth.to_dataframe().reset_index().sample(stations, random_state=0)
        options["stations"] = readings.assign(tas=readings.tas + rng.normal(0, 0.05, stations))
    if dates:
        past = np.empty((dates, *truth.shape), np.float32)
        for field in past:
            field[:] = truth + 0.3 * fractal(truth.shape, rng)
        days = {"time": pd.date_range("2001-01-01", periods=dates)}
        options["history"] = xr.DataArray(past, days | dict(truth.coords), ("time", *truth.dims), "tas")
        coarse = coarse.expand_dims(time=[pd.Timestamp("2003-06-01")])
    return lambda: mp.downscale(coarse, height, **options)


def table(rows, peer=False):
    rng = np.random.default_rng(0)
    bags = rng.integers(1000, size=rows)
    x = rng.normal(size=(1000, 3))[bags] + 0.6 * rng.normal(size=(rows, 3))
    z = pd.Series(np.sin(x[:, 0]) + x[:, 1]).groupby(bags).mean()

    def on_bag_means():
        model = regression(pd.DataFrame(x).groupby(bags).mean().to_numpy(), z)
        return [model.predict(part, return_std=True) for part in np.array_split(x, rows // 5000)]

    return on_bag_means if peer else lambda: mp.Downscaler().fit(x, bags, z).predict(x, return_std=True)


def effect(rows, peer=False):
    rng, doses = np.random.default_rng(0), np.linspace(-1.5, 1.5, 50)
    x, y = rng.normal(size=(2, rows))
    first = pd.DataFrame({"x": x, "y": np.sin(x) + 0.3 * rng.normal(size=rows)})
    second = pd.DataFrame({"y": y, "t": y**2 + 0.3 * rng.normal(size=rows)})

    def chained_regressions():
        link = regression(y[:, None], second.t)
        return regression(x[:, None], link.predict(first[["y"]].to_numpy())).predict(doses[:, None], return_std=True)

    model = mp.CausalFusion(treatment="x", mediator="y", outcome="t")
    return chained_regressions if peer else lambda: model.fit(first, second).predict(doses, return_std=True)


def two_sample(rows, peer=False):
    x, y = np.random.default_rng(0).normal(size=(2, rows, 3))

    def dense_permutations():
        gram = np.exp(-cdist(*[np.vstack([x, y])] * 2, "sqeuclidean") / 6)

        def discrepancy(first, _):
            signs = 2.0 * np.isin(np.arange(2 * rows), first) - 1
            return signs @ gram @ signs

        return permutation_test((np.arange(rows), np.arange(rows, 2 * rows)), discrepancy, n_resamples=999, rng=0)

    return dense_permutations if peer else lambda: mp.two_sample_test(x, y, random_state=0)


def measure(job, size, options):
    """Seconds, and the process's peak memory in MB."""
    warnings.simplefilter("ignore")
    for name in mp.__all__:
        getattr(mp, name)
    # Loading the compiled loop is not timed.
    grid(12_000)()
    work, start = job(size, **options), time.perf_counter()
    work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - start, peak / (2**20 if sys.platform == "darwin" else 2**10)


def apart(job, size, **options):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, (job, size, options))


def block_loop():
    """Millions of kernel values a second on one core, beside exp alone on a block that fits the cache."""
    points = np.random.default_rng(0).normal(size=(8192, 4))
    bags = Embeddings(points, bag_weights(np.arange(8192) // 64, np.ones(8192)))
    for dtype in (np.float32, np.float64):
        block = -np.random.default_rng(0).random((256, 256)).astype(dtype)
        limit = block.size * 200 / min(timeit.repeat(lambda block=block: np.exp(block), number=200)) / 1e6
        for kernel in (mp.kernels.Gaussian(2.0), mp.kernels.Matern32(2.0)):
            with threads(1):
                seconds = min(timeit.repeat(lambda k=kernel, d=dtype: inner(k, bags, bags, dtype=d), number=1))
            rate = len(points) ** 2 / seconds / 1e6
            print(f"{type(kernel).__name__}, {dtype.__name__}: {rate:.0f} M pairs/s, {rate / limit:.2f} of exp alone")


def compare(job, size):
    (ours, memory), (peer, _) = apart(job, size), apart(job, size, peer=True)
    large, large_memory = apart(job, 10 * size)
    small = {"size": size, "seconds": ours, "peer": peer, "ratio": ours / peer, "MB": round(memory)}
    return {"job": job.__name__} | small | {"10x seconds": large, "growth": large / ours, "10x MB": round(large_memory)}


if __name__ == "__main__":
    block_loop()
    sizes = {grid: 50_000, table: 100_000, effect: 1000, two_sample: 2000}
    print(pd.DataFrame([compare(*each) for each in sizes.items()]).round(2).to_string(index=False))
    (one, _), (two, _) = (apart(grid, 500_000, n_jobs=count) for count in (1, 2))
    print(f"500,000 pixels: two threads are {one / two:.2f} times as fast as one")
    (single, _), (many, _) = (apart(grid, 50_000, steps=count) for count in (1, 240))
    print(f"50,000 pixels: 240 steps take {many / single:.1f} times as long as one")
    for options in ({}, {"stations": 10_000}, {"dates": 365}):
        print("500,000 pixels, {}: {:.1f} s, {:.0f} MB".format(options, *apart(sources, 500_000, **options)))
