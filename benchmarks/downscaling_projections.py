"""A simulated climate model that runs free: a century of it from the command line, or the gallery's two files."""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.signal import lfilter

DATA = Path(__file__).parents[1] / "docs" / "gallery" / "data"


def weather(real, time, seed):
    """The usual field, and departures that are random mixtures of the real ones, with a memory of a few days."""
    usual, fresh = real.mean("time"), np.random.default_rng(seed).normal(size=(time.size, real.time.size))
    loads = lfilter([np.sqrt(1 - 0.7**2)], [1, -0.7], fresh, axis=0) / np.sqrt(real.time.size)
    departures = np.tensordot(loads.astype(np.float32), (real - usual).to_numpy().astype(np.float32), 1)
    return usual, xr.DataArray(departures, {"time": time, "lat": real.lat, "lon": real.lon})


def simulated(real, seen, run):
    """A record on the dates `seen`; and a model on those of its `run`, with cells of four by four pixels.

    The model is too cold, most of all in the north, and too lively. It warms most on cold days, and in the east.
    """
    usual, departures = weather(real, seen, 0)
    record = departures + usual - 6 * np.cos(2 * np.pi * (departures.time.dt.dayofyear - 20) / 365) + 4
    usual, departures = weather(real.coarsen(lat=4, lon=4).mean(), run, 1)
    season = np.cos(2 * np.pi * (departures.time.dt.dayofyear - 20) / 365)
    ahead = (departures.time.dt.year - 2000) / 90
    model = departures * (1.5 - 0.3 * ahead) + usual - 7 * season + 2 - 0.3 * (usual.lat - 54)
    model = model + ahead * (3.5 + 0.12 * (usual.lon + 4))
    return (each.rename("temperature").assign_attrs(units="degC") for each in (record, model))


def januaries(*firsts, calendar):
    days = xr.date_range("1991", "2100", calendar=calendar, use_cftime=calendar != "standard")
    return days[(days.month == 1) & np.isin(days.year, np.add.outer(firsts, range(12)))]


def gallery(real):
    real = real.coarsen(lat=2, lon=2).mean()
    both = simulated(real, januaries(1991, calendar="standard"), januaries(1991, 2081, calendar="noleap"))
    packing = {"dtype": "int8", "scale_factor": 0.2, "add_offset": 5.0, "_FillValue": -128, "zlib": True}
    for name, each in zip(("observed", "model"), both, strict=True):
        each.to_netcdf(DATA / f"januaries_{name}.nc", encoding={"temperature": packing})


def century(real):
    real = real[:, :24, :32]
    seen, run = xr.date_range("2001", "2020-12-31"), xr.date_range("2001", "2100-12-31", calendar="noleap")
    with tempfile.TemporaryDirectory() as folder:
        record, model = simulated(real, seen, run)
        for name, each in {"observed": record, "model": model, "grid": real.mean("time").rename("usual")}.items():
            each.astype(np.float32).to_netcdf(Path(folder) / f"{name}.nc")
        command = "downscale model.nc grid.nc --history observed.nc --draws 2 --chunks 64 --workers 1 -o out.nc"
        subprocess.run([sys.executable, "-m", "meanprocess", *command.split()], cwd=folder, check=True)
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        with xr.open_dataset(Path(folder) / "out.nc") as result:
            print(dict(result.sizes))
            for name, each in (("model", model), ("result", result.temperature)):
                change = each.sel(time=slice("2081", None)).mean() - each.sel(time=slice("2020")).mean()
                print(f"{name} warms by {float(change):.2f} K")
    print(f"{used.ru_utime + used.ru_stime:.0f} s of CPU, and {used.ru_maxrss / 2**20:.2f} GB at most")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gallery", action="store_true", help="write the gallery's files")
    real = xr.load_dataset(DATA / "britain.nc").temperature.drop_attrs(deep=False)
    (gallery if parser.parse_args().gallery else century)(real)
