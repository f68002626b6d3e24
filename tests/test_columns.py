import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meanprocess import InputError
from meanprocess.columns import Encoder, as_frame, pooled_frame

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
