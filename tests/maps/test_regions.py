import numpy as np
import pandas as pd
import pytest
import shapely

import meanprocess as mp

COUNTS = {"value": "cases", "kind": "count", "weights": "people", "covariates": ["age"]}


def test_totals_are_kept_on_a_polygon_grid_that_does_not_nest(districts, squares):
    counties = districts[0]
    result = mp.downscale(
        counties, squares(2500, 10, (4.99e5, 4.499e6)), value="people", kind="total", covariates=[], draws=5
    )
    np.testing.assert_allclose(
        [result.people.sum(), *np.nansum(result.people_draws.tolist(), axis=0)], counties.people.sum()
    )
    assert result.people.isna().sum() == 36
    assert result.people.min() > 0


def test_weighted_means_reproduce_each_county_in_any_row_order(districts):
    counties, tracts = districts

    def by_county(values):
        return (values * tracts.people).groupby(tracts.county).sum() / counties.people

    options = {"value": "old", "weights": "people", "covariates": ["people"]}
    counties["old"] = by_county(tracts.age)
    result = mp.downscale(counties, tracts, **options)
    np.testing.assert_allclose(by_county(result.old), counties.old)
    shuffled = mp.downscale(counties[::-1].to_crs(4326), tracts.sample(frac=1, random_state=0), **options)
    np.testing.assert_allclose(shuffled.old.sort_index(), result.old, atol=1e-4)
    assert "old" not in tracts


def test_counts_add_up_are_never_negative_and_include_counting_noise(districts):
    counties, tracts = districts
    counties.loc[4, "cases"] = 0
    counties["cases"] += np.array([0.4, *[0] * 8])
    result = mp.downscale(counties, tracts, **COUNTS, quantiles=[0.05, 0.95], draws=400)
    draws, limits = np.array(result.cases_draws.tolist()), np.array(result.cases_quantiles.tolist())
    np.testing.assert_allclose(result.groupby("county").cases.sum(), counties.cases)
    np.testing.assert_allclose(pd.DataFrame(draws).groupby(tracts.county).sum().T, np.tile(counties.cases, (400, 1)))
    assert min(draws.min(), limits.min(), result.cases_std.min()) == 0 < result.cases_rate.min()
    others = tracts.county != 4
    # Counts are whole, so an interval holds over 90% with its ends, and under 90% without them.
    assert ((limits[:, :1] < draws) & (draws < limits[:, 1:]))[others].mean() < 0.9
    assert ((limits[:, :1] <= draws) & (draws <= limits[:, 1:]))[others].mean() > 0.9
    assert ((limits[:, 0] <= tracts.cases) & (tracts.cases <= limits[:, 1]))[others].mean() > 0.85
    np.testing.assert_allclose(np.median((draws.std(axis=1) / result.cases_std)[others]), 1, atol=0.15)


def test_a_polygon_smaller_than_a_pixel_keeps_its_total(scene, districts):
    counties = districts[0]
    speck = shapely.box(501_200, 4_501_200, 501_300, 4_501_300)
    counties.loc[0, "geometry"] = counties.geometry[0].difference(speck)
    counties.loc[9, ["people", "geometry"]] = [9000, speck]
    result = mp.downscale(
        counties.set_crs(32618), scene((18, 18), crs=32618).height, value="people", kind="total"
    ).people
    np.testing.assert_allclose(result.sum(), counties.people.sum())
    assert result[1, 1].round(6) >= 9000 > 3 * result[4, 4]


def test_people_are_not_squeezed_into_the_covered_part(scene, districts):
    counties = districts[0]
    with pytest.warns(mp.MeanprocessWarning) as caught:
        result = mp.downscale(
            counties, scene((18, 9), crs=32618).height, value="people", kind="total", covariates=[]
        ).people
    assert ["lie outside" in str(caught[0].message), "place 1 (row 1)" in str(caught[1].message)] == [True, True]
    np.testing.assert_allclose(result[:, :6].sum(), counties.people[::3].sum())
    np.testing.assert_allclose(result[:, 6:].sum(), counties.people[1::3].sum() / 2, rtol=0.15)


def test_points_and_text_labels(districts):
    counties, tracts = districts
    parent_cells = tracts.set_geometry(tracts.centroid).assign(kind=np.where(tracts.age > 0.5, "old", "new"))
    truth = 10 + 5.0 * (parent_cells.kind == "old")
    result = mp.downscale(
        counties.assign(price=truth.groupby(parent_cells.county).mean()), parent_cells, value="price", covariates="kind"
    )
    assert abs(result.price - truth).max() < 0.5


def test_a_repeat_that_agrees_counts_once(districts):
    counties, tracts = districts
    twice = pd.concat([counties, counties[:1]], ignore_index=True)
    np.testing.assert_allclose(mp.downscale(twice, tracts, **COUNTS).cases.sum(), counties.cases.sum())


BOW_TIE = shapely.Polygon([(5e5, 4.5e6), (5.06e5, 4.506e6), (5.06e5, 4.5e6), (5e5, 4.506e6)])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda c, t: (c.set_crs(32128, allow_override=True), t, {}), "do not overlap.*EPSG:32128.*EPSG:32618"),
        (lambda c, t: (c.set_crs(None, allow_override=True), t, {}), "coarse has no CRS"),
        (lambda c, t: (c, t.assign(people=t.people * (t.county != 2)), {}), r"place 2 \(row 2\).*has a count"),
        (lambda c, t: (c.assign(cases=c.cases * np.where(c.index == 3, -1, 1)), t, {}), "place 3.*cannot be negative"),
        (lambda c, t: (c, t.assign(people=-t.people), {}), "weights are negative.*place 0"),
        (lambda c, t: (c.set_geometry([BOW_TIE, *c.geometry[1:]]), t, {}), "invalid geometry in 'place 0"),
        (lambda c, t: (c.set_geometry([None, *c.geometry[1:]]), t, {}), "must be all polygons.*place 0"),
        (lambda c, t: (c.set_geometry([c.geometry[1], *c.geometry[1:]]), t, {}), "place 0.*place 1.*count twice"),
        (
            lambda c, t: (c.set_geometry([c.geometry[1], *c.geometry[1:]]), t, {"kind": "mean"}),
            "place 0.*place 1.*disagree",
        ),
        (
            lambda c, t: (c.set_geometry([c.geometry[1], *c.geometry[1:]]), t, {"kind": "total"}),
            "place 0.*place 1.*disagree",
        ),
        (lambda c, t: (c, t, {"covariates": None}), "Name its covariates"),
        (lambda c, t: (c, t, {"covariates": ["Age"]}), "Did you mean 'age'"),
        (lambda c, t: (c, t.assign(age=["O.5", *map(str, t.age[1:])]), {}), "'age'.*numbers"),
    ],
)
def test_bad_input_names_its_rows(districts, spoil, message):
    counties, tracts, options = spoil(*districts)
    with pytest.raises(mp.InputError, match=message):
        mp.downscale(counties, tracts, **COUNTS | options)


def test_sparse_counts_keep_their_total_and_invent_no_peak(squares):
    tracts, kept, peaks = squares(1000, 14).assign(expected=0.3), [], []
    for seed in range(3):
        tracts["cases"] = np.random.default_rng(seed).poisson(tracts.expected)
        risk = mp.downscale(tracts, tracts, value="cases", kind="count", weights="expected", covariates=[]).cases_rate
        kept.append(risk @ tracts.expected / tracts.cases.sum())
        peaks.append(risk.max())
    np.testing.assert_allclose(kept, 1, atol=0.03)
    assert np.mean(peaks) < 1.4


def test_a_clear_excess_among_eight_counties_is_not_shrunk_away(squares):
    counties = squares(30_000, 3)[:8].assign(
        expected=[120.0, 27, 45, 28, 37, 260, 30, 52], cases=[130, 49, 40, 22, 33, 240, 34, 44]
    )
    result = mp.downscale(counties, counties, value="cases", kind="count", weights="expected", covariates=[])
    # Marshall's empirical Bayes estimate.
    raw, overall = counties.cases / counties.expected, counties.cases.sum() / counties.expected.sum()
    spread = np.average((raw - overall) ** 2, weights=counties.expected) - overall / counties.expected.mean()
    peer = overall + (raw - overall) * spread / (spread + overall / counties.expected)
    assert peer[1] - 0.15 < result.cases_rate[1] < raw[1]
