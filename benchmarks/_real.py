"""Real fine data to coarsen: some that constants are chosen on, and others that they are judged on."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import rioxarray
import xarray as xr
from _fields import cell_means, cloud_top
from scipy.ndimage import gaussian_filter

BANDS = ["blue", "green", "red", "nir", "swir1", "swir2"]


class Case(NamedTuple):
    truth: xr.DataArray
    covariates: xr.Dataset
    side: int

    @classmethod
    def of(cls, data, name, covariates, side):
        data = data[[name, *covariates]][{dim: slice(size // side * side) for dim, size in data[name].sizes.items()}]
        data = data.astype(float).where(data.to_dataarray().notnull().all("variable"))
        blank = {"flat": 0 * data[name]}
        return cls(data[name], data[covariates] if covariates else xr.Dataset(blank), side)

    @property
    def coarse(self):
        return cell_means(self.truth, self.side)


def raster(path, names):
    image = rioxarray.open_rasterio(path, masked=True).drop_attrs(deep=False).astype(float)
    data = image.assign_coords(band=names).to_dataset("band")
    return data.rename(y="lat", x="lon") if image.rio.crs.is_geographic else data


def _united_states(grids, names):
    layers = [raster(grids / f"prism_us_{name}.tif", [name]) for name in names]
    return xr.merge(layers, join="override", compat="override")


def held_out(folder):
    """The seven that the manual reports. They help to choose the spread's constants, but never their own."""
    grids = folder / "grids"
    temperature, covariates, _ = cloud_top(grids)
    yield "cloud-top temperature", Case.of(covariates.assign(ttop=temperature), "ttop", ["orog", "land"], 18)
    forecast = xr.load_dataset(grids / "gfs_forecast.nc")
    yield "outgoing radiation", Case.of(forecast, "olr", ["orog", "clt", "cl_high", "pwat"], 6)
    california = raster(grids / "prism_california.tif", ["tmin", "dew_point", "rain", "elevation"])
    yield "dew point", Case.of(california, "dew_point", ["elevation"], 12)
    yield "night temperature", Case.of(california, "tmin", ["elevation"], 12)
    for month in ("july", "nov"):
        layers = {f"{month}_bt_kelvin": ["bt"], f"{month}_optical_dn": BANDS, "dem": ["elevation"]}
        scene = xr.merge(
            [raster(grids / f"landsat_{name}.tif", each) for name, each in layers.items()], compat="override"
        )
        yield f"Landsat, {month}", Case.of(scene.coarsen(y=2, x=2).mean(), "bt", [*BANDS, "elevation"], 10)
    yield "dew point, US", Case.of(_united_states(grids, ["dew_point", "elevation"]), "dew_point", ["elevation"], 9)


def training(folder):
    """Other variables, places and sensors, on which the priors were chosen."""
    forecast = xr.load_dataset(folder / "grids" / "gfs_forecast.nc")
    yield "air temperature", Case.of(forecast, "t2m", ["orog", "land"], 6)
    yield "skin temperature", Case.of(forecast, "tsfc", ["orog", "land", "albedo_sfc", "clt"], 4)
    yield "precipitable water", Case.of(forecast, "pwat", ["orog", "t2m"], 6)
    yield "reflected sunlight", Case.of(forecast, "albedo_sfc", ["land", "t2m", "orog"], 6)
    yield "total cloud", Case.of(forecast, "clt", ["cl_low", "cl_high", "pwat"], 4)
    yield "sea-level pressure", Case.of(forecast, "psl", ["orog", "land"], 6)
    rain = _united_states(folder / "grids", ["rain", "elevation"])
    yield "rain, Rockies", Case.of(rain.isel(lat=slice(60, 260), lon=slice(240, 480)), "rain", ["elevation"], 10)
    yield "rain, Appalachia", Case.of(rain.isel(lat=slice(220, 400), lon=slice(900, 1140)), "rain", ["elevation"], 12)
    olinda = raster(folder / "as-found" / "L7_ETMs.tif", BANDS)
    yield "Olinda, swir1", Case.of(olinda.coarsen(y=2, x=2, boundary="trim").mean(), "swir1", BANDS[:4], 8)
    yield "Olinda, nir", Case.of(olinda[{"y": slice(180), "x": slice(180)}], "nir", ["red", "green", "swir2"], 10)
    wide = olinda.assign(swir2=olinda.swir2.rolling(y=5, x=5, center=True, min_periods=1).mean())
    wide = wide.coarsen(y=2, x=2, boundary="trim").mean()
    yield "Olinda, blurred swir2", Case.of(wide, "swir2", BANDS[:4], 10)
    britain = xr.load_dataset(folder / "as-found" / "tmean_1910_1910.nc", decode_times=False).tmean[0]
    britain = xr.DataArray(britain.values, {"y": britain.y.values, "x": britain.x.values}, name="tmean")
    yield "British temperature", Case.of(britain.to_dataset(), "tmean", [], 10)
    terrain = xr.load_dataset(folder / "stations" / "colorado_monthly.nc").dem.to_dataset()
    yield "Colorado's terrain", Case.of(terrain, "dem", [], 8)
    cloud = xr.load_dataset(folder / "as-found" / "ecmwf_cloud.nc").isel(time=0, drop=True)
    cloud = cloud.rename(latitude="lat", longitude="lon").isel(lat=slice(40, 200), lon=slice(300))
    yield "middle cloud", Case.of(cloud, "mcc", ["lcc", "hcc"], 10)
    south = xr.load_dataset(folder / "as-found" / "bcsd_obs_1999.nc").rename(latitude="lat", longitude="lon")
    south = south.isel(time=6, drop=True).assign(january=south.tas.isel(time=0, drop=True))
    yield "July, from January", Case.of(south, "tas", ["january"], 5)
    chile = xr.load_dataset(folder / "stations" / "valparaiso_grids.nc")
    yield "rain, Chile", Case.of(chile.assign(rain=chile.chirps.sum("time", skipna=False)), "rain", ["dem"], 4)


def training_records(folder):
    """Real series under made clouds, and at a few of their pixels: what was hidden, and the arguments of `fit`."""
    winters = xr.load_dataset(folder / "series" / "iberia_djf_1983_2002.nc").isel(time=slice(900, 930))
    hours = xr.load_dataarray(folder / "series" / "era5_t2m_uk_2019_03.nc")[100:244:6, -20:, -24:]
    months = xr.load_dataset(folder / "as-found" / "bcsd_obs_1999.nc").rename(latitude="lat", longitude="lon")
    series = {"Iberia": winters.eobs_tas, "North Sea": hours, "Carolinas": months.tas[:, :24, :28]}
    rng = np.random.default_rng(0)
    for name, truth in (series | {"Carolinas' rain": months.pr[:, :24, :28]}).items():
        truth = truth.where(truth.notnull().all("time")).astype(float).drop_attrs(deep=False).rename("v")
        flat = (0 * truth.isel(time=0, drop=True)).rename("flat")
        cloud = gaussian_filter(rng.normal(size=truth.shape), (0.7, 3, 3)) > 0
        yield f"{name}, under cloud", truth.where(cloud), {"coarse": truth.where(~cloud), "fine": flat}
        places = rng.permutation(np.argwhere(flat.notnull().values))
        for count in (15, 60):
            chosen = np.zeros(flat.shape, bool)
            chosen[tuple(places[:count].T)] = True
            read = chosen & (rng.random(truth.shape) > 0.25)
            stations = truth.where(read).to_dataframe().dropna().reset_index()[[*truth.dims, "v"]]
            data = {"coarse": None, "fine": flat, "stations": stations, "value": "v"}
            yield f"{name}, {count} stations", truth.where(~chosen), data


def training_tables(folder):
    """Rows whose values are known, with their bags and covariates. House values, which are reported, are not here."""
    homes = pd.read_csv(folder / "regions" / "california_block_groups.csv.gz")
    homes = homes.assign(
        rooms=np.log(homes.total_rooms / homes.households),
        people=np.log(homes.population / homes.households),
        bedrooms=homes.total_bedrooms / homes.total_rooms,
    ).dropna()[::2]
    for target, covariates in (
        ("median_income", ["rooms", "bedrooms"]),
        ("housing_median_age", ["rooms", "median_income"]),
        ("rooms", ["median_income", "people"]),
        ("bedrooms", ["median_income", "rooms"]),
    ):
        for place in ([], ["longitude", "latitude"]):
            yield target + " with position" * bool(place), homes[place + covariates], homes.county, homes[target]
    pupils = pd.read_csv(folder / "studies" / "star.csv")
    for target, covariates in (("mathk", ["readk", "lunchk"]), ("read1", ["readk", "mathk"]), ("math1", ["lunchk"])):
        known = pupils.dropna(subset=[target, "schoolidk", *covariates])
        yield f"STAR, {target}", known[covariates], known.schoolidk, known[target]
