"""The files in released/ were written by version 0.1.0, and must stay readable. Never write them anew."""

import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import meanprocess as mp
from meanprocess.io import gathered

RELEASED = Path(__file__).with_name("released")
CELLS = 280 + np.arange(18).reshape(2, 3, 3)


def tracts(name):
    return mp.io.read_map(RELEASED / name).sort_values("people")


@pytest.mark.parametrize("suffix", [".nc", ".tif", ".zarr"])
def test_grids(suffix):
    result = mp.io.read_map(RELEASED / f"grid{suffix}")
    assert dict(result.sizes) == {"time": 2, "y": 6, "x": 6, "quantile": 2, "draw": 3}
    assert set(result) == {"tas", "tas_std", "tas_quantiles", "tas_draws"}
    assert result.time.dt.month.values.tolist() == [1, 2]
    assert result["quantile"].values.tolist() == [0.1, 0.9]
    assert (result.tas.units, json.loads(result.meanprocess_options)["draws"]) == ("K", 3)
    np.testing.assert_allclose(result.tas_draws.coarsen(y=2, x=2).mean(), [CELLS] * 3, atol=1e-3)
    np.testing.assert_allclose(mp.exceedance(result, 285), (result.tas_draws > 285).mean("draw"))
    corner = gpd.GeoDataFrame(geometry=[shapely.box(5e5, 4.504e6, 5.02e5, 4.506e6)], crs=32618)
    np.testing.assert_allclose(mp.aggregate(result, corner).tas[0], CELLS[:, 0, 0], atol=1e-3)


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson", ".fgb", ".parquet"])
def test_polygons(suffix):
    result, reference = tracts(f"tracts{suffix}"), gpd.read_parquet(RELEASED / "tracts.parquet")
    assert (set(result), result.attrs, result.crs) == (set(reference), reference.attrs, reference.crs)
    for name in reference.attrs["dimensions"]:
        np.testing.assert_allclose(result[name].tolist(), reference[name].tolist(), atol=1e-14)
    expected = [np.mean(draws > 4) for draws in reference.admissions_draws]
    np.testing.assert_allclose(mp.exceedance(result, 4), expected)
    whole = mp.aggregate(result, gpd.GeoDataFrame(geometry=[result.union_all()], crs=result.crs))
    np.testing.assert_allclose(whole.admissions_draws[0], [92] * 3)


def test_polygons_over_time():
    text, lists = tracts("months.geojson"), tracts("months.parquet")
    assert text.attrs["dimensions"]["tas_draws"] == ["draw", "time"]
    assert np.shape(lists.tas_draws.tolist()) == (16, 3, 2)
    for name in ("tas", "tas_std", "tas_quantiles", "tas_draws"):
        np.testing.assert_allclose(text[name].tolist(), lists[name].tolist())


@pytest.mark.parametrize("name", ["tracts.gpkg", "tracts.geojson", "tracts.csv"])
def test_arrays_are_gathered_without_the_record(name):
    plain = (pd.read_csv if name.endswith(".csv") else gpd.read_file)(RELEASED / name)
    before, result, expected = list(plain), gathered(plain), tracts("tracts.parquet")
    assert (list(plain), plain.attrs) == (before, {})
    assert result.attrs["coordinates"]["quantile"] == [0.1, 0.9]
    for column in expected.attrs["dimensions"]:
        np.testing.assert_allclose(result[column].tolist(), expected[column].tolist())


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json", ".parquet", ".xlsx"])
def test_tables(suffix):
    table = mp.io.read_table(RELEASED / f"rows{suffix}")
    assert list(table) == list(pd.read_parquet(RELEASED / "rows.parquet"))
    means = table.groupby("zip", observed=True)[["price", "price_draws_2"]].mean()
    assert list(means.index) == ["=a", "b", "c"]
    np.testing.assert_allclose(means.T, [[3, 8, 12]] * 2)
