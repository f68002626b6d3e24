import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import meanprocess as mp
from meanprocess.downscaling import _fit, _published
from meanprocess.downscaling.model import _learning
from meanprocess.kernels import Linear, Matern32

CASES = {
    "plain": lambda hills: ({}, {}),
    "bounds": lambda hills: ({"bounds": (0, 30)}, {"noise": "learn"}),
    "total": lambda hills: ({"kind": "total", "weights": "height"}, {}),
    "count": lambda hills: ({"kind": "count"}, {"weights": hills.height}),
    "kernel": lambda hills: ({"kernel": Matern32(1.0) + Linear()}, {"noise": 0.1 + 0 * hills.coarse}),
    "mediator": lambda hills: ({}, {"mediator": hills.coarsen(hills.height)}),
    "variational": lambda hills: ({"method": "variational"}, {"mediator": hills.coarsen(hills.height)}),
    "stations": lambda hills: ({}, {"stations": hills.gauges(hills.truth + 1, 20)}),
    "history": lambda hills: ({}, {"history": hills.days(12)}),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_loaded_model_gives_what_the_fit_gave_with_no_search(scene, case, tmp_path, monkeypatch):
    hills = scene((16, 16))
    fine = xr.Dataset({"height": hills.height, "cover": xr.where(hills.height > 1000, "rock", "grass")})
    options, data = case(hills)
    model = mp.MapModel(**options).fit(hills.coarse, fine, **data)
    model.save(tmp_path / "model.json")
    for module, name in ((_learning, "learn"), (_published, "learn"), (_fit, "selected")):
        monkeypatch.delattr(module, name)
    data = {name: each for name, each in data.items() if name != "history" and not isinstance(each, str)}
    again = mp.MapModel.load(tmp_path / "model.json").condition(hills.coarse, fine, **data)
    xr.testing.assert_allclose(again.predict(draws=2), model.predict(draws=2), atol=1e-6)
    assert again.predict().attrs == model.predict().attrs
    again.save(tmp_path / "again.json")
    assert (
        json.loads((tmp_path / "again.json").read_text())["model"]
        == json.loads((tmp_path / "model.json").read_text())["model"]
    )


def test_a_model_serves_other_days_places_and_pixels(scene):
    hills, other = scene((32, 32)), scene((24, 28), corner=(44, -90), seed=1)
    model = mp.MapModel().fit(hills.coarse, hills.height)
    before = model.predict()
    result = model.condition(other.over(2).rename("t2m") + 10, other.height).predict()
    error = result.tas[0] - 10 - other.truth
    assert error.std() < 0.2
    assert 0.75 < (abs(error) < 1.645 * result.tas_std[0]).mean() < 0.99
    xr.testing.assert_identical(model.predict(), before)


@pytest.mark.parametrize("name", ["rain", "history"])
def test_files_of_the_first_format_still_open_and_give_what_they_gave(name):
    folder = Path(__file__).with_name("format_1")
    with xr.open_dataset(folder / f"{name}.case.nc") as case:
        gauges = case[["read", "read_lon", "read_lat"]].to_dataframe().set_axis(["tas", "lon", "lat"], axis=1)
        coarse = case.cells.rename("tas").rename(cell_lat="lat", cell_lon="lon")
        model = mp.MapModel.load(folder / f"{name}.json").condition(coarse, case[["height", "cover"]], stations=gauges)
        result = model.predict()
        # Later versions may refine the spread, and the mean by a small part of it.
        assert (result.tas - case.tas).std() < 0.3 * case.tas_std.mean()
        np.testing.assert_allclose(result.tas.mean(), case.tas.mean(), atol=0.2 * case.tas_std.mean().item())
        np.testing.assert_allclose(result.tas_std.mean(), case.tas_std.mean(), rtol=0.45)


@pytest.mark.parametrize(
    ("version", "name"), [(1, "wet_history"), (2, "lasting"), (2, "history"), (2, "footprint"), (2, "climate")]
)
def test_stored_files_still_give_their_map_without_stations(version, name):
    """Releases wrote them. Never write them anew."""
    folder = Path(__file__).with_name(f"format_{version}")
    with xr.open_dataset(folder / f"{name}.case.nc") as case:
        coarse = case.cells.rename("tas").rename(cell_lat="lat", cell_lon="lon")
        result = mp.MapModel.load(folder / f"{name}.json").condition(coarse, case.height).predict()
        assert np.sqrt(((result.tas - case.tas) ** 2).mean()) < 0.3 * case.tas_std.mean()
        np.testing.assert_allclose(result.tas_std.mean(), case.tas_std.mean(), rtol=0.45)


@pytest.fixture
def saved(scene, tmp_path):
    hills = scene((12, 12))
    mp.MapModel().fit(hills.coarse, hills.height, history=hills.days(3)).save(tmp_path / "model.json")
    return hills, tmp_path / "model.json"


def test_a_spoiled_file_is_named(saved):
    path, text = saved[1], saved[1].read_text()
    stored = json.loads(text)
    for spoiled, message in [
        (json.dumps(stored | {"format": 99}), "newer format version 99.*Upgrade"),
        (json.dumps(stored | {"format": "one"}), "is damaged"),
        (json.dumps(stored | {"pixel": 2 * stored["pixel"]}), "is damaged.*checksum"),
        (json.dumps({key: stored[key] for key in stored if key != "model"}), "is damaged.*lacks 'model'"),
        (text[: len(text) // 2], "model.json is damaged"),
        ('{"type": "FeatureCollection"}', "not a saved model"),
        ("lon,lat\n1,2\n", "not a saved model"),
    ]:
        path.write_text(spoiled)
        with pytest.raises(mp.InputError, match=message):
            mp.MapModel.load(path)
    path.write_text(json.dumps(stored))
    mp.MapModel.load(path)
    path.with_name("model.history.nc").unlink()
    with pytest.raises(mp.InputError, match=r"needs its history.*model\.history\.nc"):
        mp.MapModel.load(path)
    with pytest.raises(mp.InputError, match=r"other\.json"):
        mp.MapModel.load(path.with_name("other.json"))


def test_data_that_do_not_suit_the_model_are_named(saved):
    hills, model = saved[0], mp.MapModel.load(saved[1])
    with pytest.raises(mp.InputError, match="holds no data: call condition"):
        model.predict()
    for coarse, fine, data, message in [
        (hills.coarse, hills.height.rename("dem"), {}, "lacks the covariates 'height'.*it has 'dem'"),
        ([hills.coarse] * 2, hills.height, {}, "Give as many maps"),
        (hills.coarse, hills.height, {"stations": hills.gauges(hills.truth, 9)}, "stations only if it had them"),
        (hills.coarse, hills.height, {"mediator": hills.coarse}, "without a mediator"),
    ]:
        with pytest.raises(mp.InputError, match=message):
            model.condition(coarse, fine, **data)


def test_a_bias_is_not_silently_carried_to_another_map_or_to_other_units(scene, tmp_path, recwarn):
    hills = scene((12, 12))
    wide, narrow = 1.2 * hills.coarse, hills.truth.coarsen(lat=2, lon=2).mean().rename("radar") + 1
    mp.MapModel().fit([wide, narrow], hills.height, stations=hills.gauges(hills.truth, 12)).save(tmp_path / "m.json")
    model = mp.MapModel.load(tmp_path / "m.json")
    recwarn.clear()
    model.condition([wide + 3, narrow.rename("tomorrow") + 3], hills.height)
    assert not recwarn.list
    with pytest.raises(mp.InputError, match=r"changed places, by their names.*'tas', 'radar'"):
        model.condition([wide.rename("radar"), wide], hills.height)
    with pytest.raises(mp.InputError, match="changed places, by their cells"):
        model.condition([narrow.rename(None), wide.rename(None)], hills.height)
    with pytest.warns(mp.MeanprocessWarning, match=r"'tas' is typically 2.*that its bias was learned from"):
        model.condition([wide + 273.15, narrow], hills.height)


def test_the_file_holds_none_of_the_data(scene, tmp_path):
    sizes = []
    for shape in ((12, 12), (40, 40)):
        hills = scene(shape)
        mp.MapModel().fit(hills.coarse, hills.height, weights=hills.height**2).save(tmp_path / "model.json")
        sizes.append((tmp_path / "model.json").stat().st_size)
    np.testing.assert_allclose(*sizes, rtol=0.05)
    with pytest.raises(mp.InputError, match="Give weights again"):
        mp.MapModel.load(tmp_path / "model.json").condition(hills.coarse, hills.height)
