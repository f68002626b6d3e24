"""Real stations, products and past fields, each judged on readings or dates that the fit did not see."""

import argparse
import warnings
from pathlib import Path

import pandas as pd
import xarray as xr
from _fields import cell_means, coverage, rmse

import meanprocess as mp


def valparaiso(folder):
    grids = xr.load_dataset(folder / "valparaiso_grids.nc")
    days = pd.read_csv(folder / "valparaiso_gauges_daily.csv", index_col=0, parse_dates=True).rename_axis("time")
    wet = days[days.mean(axis=1) >= 1]
    readings = wet.melt(var_name="id", value_name="rain", ignore_index=False).dropna().reset_index()
    readings = readings.merge(pd.read_csv(folder / "valparaiso_stations.csv"))[["lon", "lat", "time", "rain"]]
    products = [grids[name].sel(time=wet.index).rename("rain") for name in ("chirps", "persiann")]
    return mp.validate(products, grids.dem, stations=readings, bounds=(0, None))


def score(coarse, fine, truth, history):
    result = mp.downscale(coarse, fine, history=history).sel(time=truth.time)
    mean, std = result[truth.name], result[f"{truth.name}_std"]
    return {"rmse": rmse(mean, truth), "coverage": coverage(mean, std, truth)}


def histories(folder):
    hours = xr.load_dataarray(folder / "era5_t2m_uk_2019_03.nc")[:, :32, :48]
    later, flat = hours[552::7], (0 * hours[0]).drop_vars("time").rename("flat")
    pasts = {"none": None, "their mean": hours[:480].mean("time"), "30 hours": hours[:480:16], "480 hours": hours[:480]}
    for name, past in pasts.items():
        yield ("Britain", name), score(cell_means(later, 4), flat, later, past)
    winters = xr.load_dataset(folder / "iberia_djf_1983_2002.nc")
    land = winters.eobs_tas.notnull().all("time")
    observed, reanalysis = (
        winters.eobs_tas.where(land).rename("tas"),
        winters.ncep_tas.rename("tas", clat="lat", clon="lon"),
    )
    past, later = observed.loc[:"1995-03"], observed.loc["1995-12":][::6]
    terrain = winters.dem.fillna(0).where(land)
    yield ("Iberia", "none"), score(reanalysis.sel(time=later.time), terrain, later, None)
    both = reanalysis.sel(time=xr.concat([past.time, later.time], "time"))
    yield ("Iberia", f"{len(past):,} days"), score(both, terrain, later, past)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds stations/ and series/, as docs/performance.md lists them")
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore", mp.MeanprocessWarning)
    print(valparaiso(folder / "stations").round(3).to_string())
    print(pd.DataFrame(dict(histories(folder / "series"))).T.round(3).to_string())
