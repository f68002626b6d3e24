import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster, wait

import meanprocess as mp
from meanprocess.cli import main
from meanprocess.downscaling.tiling import _domain
from meanprocess.maps import _result


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(_domain, "CHUNK_UNITS", 300)
    monkeypatch.setattr(_result, "_CHUNK_VALUES", 1)


@pytest.fixture
def job(scene):
    hills = scene((36, 40))
    return hills.coarse.expand_dims(time=[0, 1]) * xr.DataArray([1, 2], dims="time"), hills.height[::-1].T


def test_chunked_input_gives_lazy_output_that_is_read_in_parts(small_chunks, job):
    coarse, fine = job
    options = {"value": "tas", "draws": 2, "quantiles": [0.5]}
    lazy = mp.downscale(coarse, fine.chunk(7), **options)
    assert all(variable.chunks for variable in lazy.data_vars.values())
    graph = dask.optimize(lazy.tas[:, :4, :4].data)[0].dask
    assert len(graph) < len(lazy.tas.data.dask)
    xr.testing.assert_allclose(lazy.compute(), mp.downscale(coarse, fine, **options), atol=1e-9)


def half(hills):
    return hills.coarse.where(np.indices(hills.coarse.shape).sum(axis=0) % 2 == 0)


FURTHER = {
    "stations": lambda hills: (hills.coarse + 1, {"stations": hills.gauges(hills.truth, 20), "bounds": (0, None)}),
    "two maps": lambda hills: ([hills.coarse, (hills.truth + 1).coarsen(lat=6, lon=6).mean()], {}),
    "history": lambda hills: (hills.coarse, {"history": hills.days(12)}),
    "mediator": lambda hills: (half(hills), {"mediator": hills.coarsen(hills.height), "onto": hills.height}),
    "published": lambda hills: (hills.coarse, {"method": "kriging"}),
}


@pytest.mark.parametrize("case", FURTHER.values(), ids=FURTHER)
def test_whatever_works_in_memory_works_lazily(scene, case, monkeypatch):
    hills = scene((24, 24))
    coarse, options = case(hills)
    monkeypatch.setattr(_domain, "CHUNK_UNITS", 400)
    expected = mp.downscale(coarse, hills.height, draws=2, **options)
    options |= {name: options[name].chunk(9) for name in ("history", "onto") if name in options}
    lazy = mp.downscale(coarse, hills.height.chunk(13), draws=2, **options)
    assert all(variable.chunks for variable in lazy.data_vars.values())
    xr.testing.assert_allclose(lazy.compute(), expected, atol=1e-6)


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as running:
        yield running


def test_a_warning_on_a_worker_reaches_the_user(cluster):
    pixels, cells = (np.arange(10) + 0.5) / 10, (np.arange(4) + 0.5) / 4
    fine = xr.DataArray(np.random.default_rng(0).random((10, 10)), {"y": pixels, "x": pixels}, name="height")
    coarse = xr.DataArray(np.tile([0, 1, 0.5, 0.3], (4, 1)), {"y": cells, "x": cells}, name="cloud")
    lazy = mp.downscale(coarse, fine.chunk(5), bounds=(0, 1))
    with Client(cluster), pytest.warns(mp.MeanprocessWarning, match="4 coarse values are missed"):
        lazy.compute()


def test_a_cluster_gives_the_same_whatever_the_chunks_and_survives_a_killed_worker(
    cluster, small_chunks, job, tmp_path
):
    coarse, fine = job
    expected = mp.downscale(coarse, fine, value="tas")
    with Client(cluster) as client:
        running = client.persist(mp.downscale(coarse, fine.chunk(lat=11, lon=30), value="tas"))
        wait(client.futures_of(running), return_when="FIRST_COMPLETED")
        victim = next(address for address, keys in client.has_what().items() if keys)
        next(
            nanny for nanny in cluster.workers.values() if nanny.worker_address == victim
        ).process.process._process.kill()
        xr.testing.assert_allclose(running.compute(), expected, atol=1e-9)
        assert victim not in client.has_what()

        coarse.rename("tas").to_netcdf(tmp_path / "coarse.nc")
        fine.to_dataset().to_zarr(tmp_path / "fine.zarr", consolidated=False)
        files = [str(tmp_path / name) for name in ("coarse.nc", "fine.zarr", "out.zarr")]
        assert (
            main(["downscale", *files[:2], "-o", files[2], "--chunks", "16", "--scheduler", cluster.scheduler_address])
            == 0
        )
    np.testing.assert_allclose(
        xr.open_zarr(files[2], consolidated=False).tas.transpose(*expected.tas.dims), expected.tas
    )
