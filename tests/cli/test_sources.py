"""Stations, further maps, history, saved models and `explain`, from files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import meanprocess as mp
from meanprocess.cli import main

DAYS = pd.date_range("2001-01-01", periods=2, name="time")
AXES = {"lat": 45 + 0.05 * np.arange(16), "lon": 7 + 0.05 * np.arange(16)}
HEIGHT = xr.DataArray(np.random.default_rng(0).random((16, 16)) * 900, AXES, name="height")
TRUTH = (15 - 0.006 * HEIGHT + 2 * (HEIGHT.lon - 7) + xr.DataArray([0, 3], [DAYS])).rename("tas").transpose("time", ...)


def cells(fine, side=4):
    return fine.coarsen(lat=side, lon=side).mean()


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    HEIGHT.to_netcdf("fine.nc")
    cells(TRUTH).to_netcdf("exact.nc")
    (cells(TRUTH) + 2).to_netcdf("warm.nc")
    rows, columns = np.divmod(np.arange(5, 256, 21), 16)
    names = [f"S{number}" for number in range(rows.size)]
    places = pd.DataFrame({"station": names, "Longitude": AXES["lon"][columns], "Latitude": AXES["lat"][rows]})
    readings = TRUTH.values[:, rows, columns] + np.random.default_rng(1).normal(0, 0.05, (2, rows.size))
    wide = pd.DataFrame(readings, DAYS.rename("date"), names)
    places.to_csv("places.csv", index=False)
    wide.to_csv("wide.csv")
    long = wide.melt(var_name="station", value_name="tas", ignore_index=False).reset_index().merge(places)
    long.assign(remark="é").to_csv("long.csv", index=False, encoding="cp1252")


def run(line):
    return main(line.split())


def written(line):
    assert run(f"downscale {line} -o out.nc") == 0
    return xr.load_dataset("out.nc")


WIDE = "--stations wide.csv --places places.csv"


def test_stations_correct_a_biased_map_in_either_layout():
    wide = written(f"warm.nc fine.nc {WIDE} --plot out.png")
    assert abs(wide.tas - TRUTH).mean() < 0.2
    assert wide.tas_bias.mean() == pytest.approx(2, abs=0.2)
    np.testing.assert_allclose(written("warm.nc fine.nc --stations long.csv --encoding cp1252").tas, wide.tas)


def test_a_product_that_misses_a_day_has_the_whole_miss_as_its_bias():
    cells(TRUTH).where(TRUTH.time == DAYS[0], 0).to_netcdf("blind.nc")
    result = written(f"blind.nc fine.nc {WIDE}")
    assert abs(result.tas_bias + TRUTH)[1].mean() < 0.3


def test_without_a_bias_the_map_is_reproduced_under_the_stations_name():
    result = written(f"warm.nc fine.nc {WIDE} --bias False --value air")
    np.testing.assert_allclose(cells(result.air), cells(TRUTH) + 2, atol=0.01)


def test_stations_alone_on_a_selected_day():
    result = written(f"- fine.nc {WIDE} --value tas --select time=2001-01-02 --plot out.png")
    assert result.time.to_index().equals(DAYS[1:])
    assert abs(result.tas - TRUTH).mean() < 0.2


def test_one_file_may_hold_the_map_the_covariate_and_the_stations(capsys):
    sites = pd.read_csv("places.csv", index_col="station").to_xarray().rename(Longitude="x", Latitude="y")
    gauges = TRUTH.sel(lon=sites.x, lat=sites.y, method="nearest").rename(lon="longitude", lat="latitude")
    gauges.to_dataset(name="gauges").assign(height=HEIGHT).to_netcdf("all.nc")
    result = written("warm.nc all.nc:height --stations all.nc:gauges --select time=2001-01-02")
    assert abs(result.tas - TRUTH).mean() < 0.2
    cells(TRUTH).assign_coords(time=DAYS.shift(365)).to_netcdf("later.nc")
    assert written("later.nc all.nc:height --select time=2002 --bag zip").sizes["time"] == 2
    assert "--bag does nothing here" in capsys.readouterr().err


def test_a_further_map_has_its_own_bias_and_noise():
    cells(TRUTH - 1, 8).rename("other").to_netcdf("cold.nc")
    result = written("exact.nc fine.nc --also cold.nc --bias false,auto --noise 0,learn")
    assert result.tas_bias.mean() == pytest.approx(-1, abs=0.2)
    assert json.loads(result.meanprocess_options)["noise"] == [0, "learn"]


def test_unselected_dates_still_teach_the_correction_and_it_is_saved():
    rng, days = np.random.default_rng(0), pd.date_range("2001-01-01", periods=30, name="time")
    truth = (xr.DataArray(rng.normal(size=30), [days]) * (1 + HEIGHT / 900) + np.sin(HEIGHT)).rename("tas")
    truth[:28].to_netcdf("past.nc")
    (cells(truth) - 5).to_netcdf("cold.nc")
    result = written("cold.nc fine.nc --history past.nc --select time=2001-01-29 --save-model model.json")
    assert result.sizes["time"] == 1
    assert abs(result.tas - truth).mean() < 0.2
    assert abs(written("cold.nc fine.nc --model model.json --select time=2001-01-30").tas - truth).mean() < 0.2


def test_a_saved_model_keeps_its_options_and_learns_nothing(monkeypatch, capsys):
    first = written("exact.nc fine.nc --bounds 0 None --noise 0.1 --save-model model.json")
    monkeypatch.setattr("meanprocess.maps._map_model.fit", None)
    xr.testing.assert_allclose(written("exact.nc fine.nc --model model.json --bounds 0 None"), first)
    assert (written("warm.nc fine.nc --model model.json").tas - first.tas).mean() == pytest.approx(2, abs=0.1)
    assert run("downscale exact.nc fine.nc --model model.json --kind total -o out.nc") == 2
    assert "--kind differs" in capsys.readouterr().err


def test_an_unstated_kind_is_read_from_the_file(capsys):
    cells(TRUTH[0]).assign_attrs(cell_methods="area: sum").to_netcdf("sums.nc")
    np.testing.assert_allclose(cells(written("sums.nc fine.nc").tas) * 16, cells(TRUTH[0]))
    assert "taken as a total" in capsys.readouterr().err
    np.testing.assert_allclose(cells(written("sums.nc fine.nc --kind mean").tas), cells(TRUTH[0]), atol=0.01)


def test_explain_prints_writes_and_draws(capsys, tmp_path):
    assert run(f"explain warm.nc fine.nc {WIDE} -o table.csv --plot out.png --save-model model.json") == 0
    table = pd.read_csv("table.csv", index_col="name")
    assert table.slope["height"] == pytest.approx(-0.006, rel=0.1)
    assert table.bias["tas"] == pytest.approx(2, abs=0.2)
    assert {*table.index} <= {line.split()[0] for line in capsys.readouterr().out.splitlines() if line}
    assert (tmp_path / "out.png").exists()
    assert mp.MapModel.load("model.json").value == "tas"


def test_validation_hides_stations():
    assert run(f"validate warm.nc fine.nc {WIDE} --select time=2001-01-01 -o scores.csv") == 0
    rmse = pd.read_csv("scores.csv", index_col=0).rmse
    assert rmse["meanprocess"] < 0.5 < 1.8 < rmse["product alone"]


def test_aggregate_over_time_with_or_without_regions():
    result = written("exact.nc fine.nc --draws 5")
    assert run("aggregate out.nc --time all -o all.nc") == run("aggregate out.nc exact.nc --time MS -o months.nc") == 0
    np.testing.assert_allclose(xr.load_dataset("all.nc").tas, result.tas.mean("time"))
    np.testing.assert_allclose(xr.load_dataset("months.nc").tas, cells(TRUTH).mean("time").values[None])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("downscale - fine.nc -o out.nc", "Give them with --stations"),
        ("downscale warm.nc fine.nc --places places.csv -o out.nc", "with --stations"),
        ("downscale warm.nc fine.nc --stations wide.csv -o out.nc", "give --places"),
        ("downscale places.csv fine.nc -o out.csv", "with - as COARSE"),
        ("downscale places.csv places.csv --history exact.nc -o out.csv", "--history is for maps"),
        ("downscale warm.nc fine.nc --bias yes -o out.nc", "auto or false"),
        ("downscale warm.nc fine.nc --quantiles 5,95 -o out.nc", "between 0 and 1"),
        ("downscale warm.nc fine.nc --save-model model.pkl -o out.nc", "endings .json"),
        ("downscale warm.nc fine.nc --model places.csv -o out.nc", "places.csv is not a saved model"),
        ("downscale warm.nc fine.nc --history exact.nc -o exact.nc", "also an input"),
        (f"downscale - fine.nc {WIDE} --select time=2002 -o out.nc", "has no time 2002"),
        (f"explain warm.nc fine.nc {WIDE} -o places.csv", "also an input"),
        ("explain places.csv places.csv", "takes maps"),
        ("aggregate exact.nc -o out.nc", "Give REGIONS, --time"),
    ],
)
def test_bad_input_is_refused_before_the_fit(line, message, monkeypatch, capsys):
    monkeypatch.setattr(mp.MapModel, "fit", None)
    assert run(line) == 2
    (said,) = capsys.readouterr().err.splitlines()
    assert message in said


def test_an_output_that_is_too_small_is_refused_before_the_fit(monkeypatch, capsys):
    monkeypatch.setattr(mp.MapModel, "fit", None)
    monkeypatch.setattr(mp.Downscaler, "fit", None)
    cells(TRUTH[0]).drop_vars("time").expand_dims(step=700).to_netcdf("steps.nc")
    assert run("downscale steps.nc fine.nc --draws 98 -o out.tif") == 2
    assert "there are 70,000" in capsys.readouterr().err
    line = "places.csv places.csv --bag station --value Latitude --covariates Longitude --kind count --draws 9000"
    assert run(f"downscale {line} -o out.xlsx") == 2
    assert "too large for Excel" in capsys.readouterr().err


def test_a_table_of_samples_alone_gives_a_map_and_a_picture():
    samples = pd.DataFrame(np.random.default_rng(0).uniform(0, 100, (40, 2)), columns=["x", "y"])
    samples = samples.assign(lead=50 + samples.x, zinc=(100 + 2 * samples.x)[:20], error=1.0)
    samples.to_csv("samples.csv", index=False)
    run("downscale samples.csv --value zinc --noise error -o zinc.nc --plot zinc.png")
    expected = mp.downscale(None, stations=samples, value="zinc", noise="error")
    np.testing.assert_allclose(xr.load_dataset("zinc.nc").zinc, expected.zinc, rtol=1e-4)
    assert Path("zinc.png").read_bytes().startswith(b"\x89PNG")
    pd.DataFrame({"well": ["a", "b"], "x": [30, 60], "y": [50, 50]}).to_csv("wells.csv", index=False)
    run("downscale - wells.csv --stations samples.csv --value zinc --covariates lead -o wells_out.csv")
    wells = pd.read_csv("wells_out.csv")
    assert list(wells) == ["well", "x", "y", "zinc", "zinc_std"]
    np.testing.assert_allclose(wells.zinc, [160, 220], atol=3)
