import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meanprocess import InputError, MeanprocessWarning
from meanprocess.columns import Encoder, as_frame, outlying, pooled_frame, standardisation

FRAME = pd.DataFrame({"dose": [1.0, 2.0, 6.0], "arm": ["b", "a", "c"], "smokes": [True, False, True]})


@pytest.mark.parametrize(
    "data", [[1, 2], (1, 2), np.array([1, 2]), np.array([[1], [2]], object), pd.Series([1, 2]), {"a": [1, 2]}]
)
def test_every_container_gives_the_same_amounts(data):
    frame = as_frame(data, "x")
    assert Encoder.fit(frame, "x")(frame).tolist() == [[-1], [1]]


@pytest.mark.parametrize("data", [None, 3.0, "text", np.zeros((2, 2, 2)), [[1, 2], [3]], {"a": [1], "b": [1, 2]}])
def test_what_is_no_table_is_refused(data):
    with pytest.raises(InputError, match="Cannot read x"):
        as_frame(data, "x")


def test_labels_get_indicators_and_columns_are_matched_by_name():
    encoder = Encoder.fit(FRAME, "x")
    assert encoder.groups == ([0], [1, 2, 3], [4, 5])
    assert encoder.classes == {"arm": ("a", "b", "c"), "smokes": (False, True)}
    assert encoder(FRAME)[0, 1:].tolist() == [0, 1, 0, 0, 1]
    np.testing.assert_array_equal(encoder(FRAME.iloc[:, ::-1]), encoder(FRAME))


@given(st.integers(-200, 200))
def test_units_do_not_matter(power):
    scaled = FRAME.assign(dose=FRAME.dose * 10.0**power)
    np.testing.assert_allclose(Encoder.fit(scaled, "x")(scaled), Encoder.fit(FRAME, "x")(FRAME))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (FRAME.drop(columns="arm"), "'arm' missing"),
        (FRAME.assign(age=1), "'age' extra"),
        (FRAME.assign(arm=["a", "b", "z"]), "unknown label 'z'"),
        (FRAME.assign(dose=[1, np.inf, 2]), "'dose' .* infinite"),
        (FRAME.assign(dose=[1, None, 2]), "1 in column 'dose'"),
        (FRAME.assign(dose=[1, "two", 2]), "'dose' .* 'two'"),
    ],
)
def test_faults_name_their_column(changed, message):
    with pytest.raises(InputError, match=message):
        Encoder.fit(FRAME, "x")(changed)


@pytest.mark.parametrize("values", [["1.5", "2.O", "3.5"], [1.5, "2..0", 3.5], ["1.5", "2.5", "3.5"]])
def test_numbers_that_became_text_are_never_labels(values):
    frame = pd.DataFrame({"dose": values})
    with pytest.raises(InputError, match="'dose' of x holds numbers"):
        Encoder.fit(frame, "x")
    assert len(Encoder.fit(frame, "x", labels=["dose"]).classes["dose"]) == 3


def test_masked_values_are_missing_and_may_be_let_through():
    frame = as_frame(np.ma.masked_equal([1.0, -99.0, 3.0], -99), "x").assign(arm=["a", "b", None])
    encoded = Encoder.fit(frame, "x", allow_missing=True)(frame)
    np.testing.assert_array_equal(encoded, [[-1, 1, 0], [np.nan, 0, 1], [1, np.nan, np.nan]])


def test_dates_are_amounts():
    frame = pd.DataFrame({"day": pd.to_datetime(["2020-01-01", "2020-01-03"])})
    np.testing.assert_allclose(Encoder.fit(frame, "x")(frame), [[-1], [1]])


def test_pooling_keeps_category_codes_as_labels():
    frame, n_first = pooled_frame(pd.Series([1, 2], dtype="category"), pd.Series([2, 3], dtype="category"))
    assert (Encoder.fit(frame, "x").classes[0], n_first) == ((1, 2, 3), 2)


@pytest.mark.parametrize("backend", ["pyarrow", "numpy_nullable"])
@pytest.mark.parametrize("with_blanks", [False, True])
def test_arrow_and_nullable_dtypes_read_as_numpy_dtypes_do(tmp_path, backend, with_blanks):
    days = pd.to_datetime(["2020-01-01", "2020-01-05", "2020-03-01", "2020-01-02"])
    frame = pd.DataFrame(
        {
            "category": pd.Categorical(["b", "a", "c", "a"]),
            "text": ["u", "v", "u", "w"],
            "flag": [True, False, True, True],
            "count": [1, 5, 2, 9],
            "single": np.float32([0.5, 1.5, 4, 2]),
            "time": days,
            "zoned": days.tz_localize("Europe/Paris"),
            "date": days.date,
            "duration": days - days[0],
            "month": days.to_period("M"),
        }
    )
    frame = frame.reindex(range(4 + with_blanks))
    frame.to_parquet(tmp_path / "table.parquet")
    other = pd.read_parquet(tmp_path / "table.parquet", dtype_backend=backend)
    expected, encoder = (Encoder.fit(each, "x", allow_missing=with_blanks) for each in (frame, other))
    assert encoder.classes == expected.classes
    np.testing.assert_allclose(encoder(other), expected(frame))
    np.testing.assert_allclose(expected(as_frame(other, "x")), expected(frame))


def test_a_nan_inside_an_arrow_column_is_missing():
    column = pd.arrays.ArrowExtensionArray(pa.array([1.0, float("nan"), 2.0]))
    with pytest.raises(InputError, match="1 in column 'dose'"):
        Encoder.fit(pd.DataFrame({"dose": column}), "x")


@pytest.mark.parametrize("code", [-999, 9999, 9.97e36])
@pytest.mark.parametrize("rows", [[17], [17, 40, 41], list(range(17, 37))])
def test_wild_values_are_named_and_do_not_set_the_scale(code, rows):
    dose = pd.Series(np.random.default_rng(0).uniform(size=100), index=range(10, 110))
    dose[rows] = code
    with pytest.warns(MeanprocessWarning, match="Column 'dose' of x has -?9.* in row 17"):
        encoded = Encoder.fit(dose.to_frame("dose"), "x")(dose.drop(rows).to_frame("dose"))
    assert (encoded.mean(), encoded.std()) == pytest.approx((0, 1))


def test_a_wild_value_is_traced_to_its_own_sample():
    frame, _ = pooled_frame(np.arange(20.0), [3, 4, -999, 5])
    with pytest.warns(MeanprocessWarning, match="-999 in row 2 of y"):
        Encoder.fit(frame, "the samples")


@pytest.mark.parametrize("size", [12, 40, 1000])
def test_honest_tails_and_rare_indicators_keep_their_scale(size):
    rng, shape = np.random.default_rng(1), (200, size)
    columns = [
        *rng.lognormal(0, 2, shape),
        *rng.standard_cauchy(shape),
        *rng.pareto(1, shape),
        *rng.poisson(0.1, shape),
        *(rng.uniform(size=shape) < 2 / size),
        *(rng.gamma(0.3, size=shape) * (rng.uniform(size=shape) < 0.2)),
    ]
    assert np.mean([outlying(column).any() for column in columns]) < 0.004
    assert standardisation(columns[0]) == pytest.approx((columns[0].mean(), columns[0].std()))


def test_wild_cells_keep_their_place_in_a_grid():
    cells = np.random.default_rng(2).normal(10, 1, (6, 6))
    cells[0, 0], cells[2, 3] = np.nan, 1e7
    assert np.argwhere(outlying(cells)).tolist() == [[2, 3]]


@pytest.mark.parametrize("first", [[7, 8, 7], [7.0, 8.0, 7.0], pd.Categorical([7, 8, 7]), [7, "8", "7"]])
def test_labels_that_differ_only_in_type_are_one(first):
    frame, _ = pooled_frame(pd.Series(first), pd.Series(["8", "7", "08"]))
    encoder = Encoder.fit(frame, "x")
    assert encoder(frame).argmax(axis=1).tolist() in ([0, 1, 0, 1, 0, 2], [0, 2, 0, 2, 0, 1])
    np.testing.assert_array_equal(encoder(pd.DataFrame(["7"])), encoder(pd.DataFrame([7.0])))


@pytest.mark.parametrize("second", [["a", "b"], pd.to_datetime(["2020-01-01", "2020-01-02"])])
def test_columns_of_different_kinds_are_not_pooled(second):
    with pytest.raises(InputError, match="in one sample and numbers in"):
        pooled_frame([1, 2], second)
