"""However a user holds a column, the network gets the same numbers."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from pympl.tabular.columns import Table
from pympl.tabular.encoding import Encoder

NUMBERS = [1.5, None, 3.0, -2.0, 3.0, 7.25]
WORDS = ["a", "b", None, "a", None, "b"]
FLAGS = [True, False, None, True, True, False]
MOMENTS = [None, *(datetime.datetime(2020 + i, 1 + 2 * i, 3 + i, 4 * i) for i in range(5))]
DAYS = [moment and moment.date() for moment in MOMENTS]
SPANS = [number and datetime.timedelta(seconds=number) for number in NUMBERS]


def pandas(values, dtype=None):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


def polars(values, dtype=None):
    return pl.DataFrame({"x": pl.Series(values, dtype=dtype)})


def encoded(X, trained_on=None):
    encoder = Encoder.fit(Table(X if trained_on is None else trained_on), ())
    return encoder.transform(Table(X), range(len(Table(X).names)))


FORMS = {
    "numbers": [
        *(pandas(NUMBERS, dtype) for dtype in (float, "float32", "Float64", object)),
        *(pandas(NUMBERS, dtype) for dtype in ("double[pyarrow]", "Sparse[float]")),
        pandas([pd.NA if v is None else Decimal(v) for v in NUMBERS]),
        pandas(["?" if v is None else f" {v}" for v in NUMBERS]),
        pandas(SPANS),
        polars(SPANS),
        polars(NUMBERS),
        polars(NUMBERS).lazy(),
        polars(NUMBERS).cast(pl.Decimal(10, 2)),
        [[v] for v in NUMBERS],
        np.array(NUMBERS, float)[:, None].astype(str),
        np.ma.masked_equal([[v or -99] for v in NUMBERS], -99),
        *(pandas(NUMBERS) * factor for factor in (1e-300, 2e307)),
        pandas(NUMBERS) + 1e12,
    ],
    "words": [
        *(pandas(WORDS, dtype) for dtype in (None, object, "string", "category")),
        pandas(WORDS, pd.CategoricalDtype(["unused", "b", "a"])),
        pandas([v and f" {v}" for v in WORDS]),
        *(polars(WORDS, dtype) for dtype in (None, pl.Categorical, pl.Enum(["b", "a"]))),
        np.array(WORDS)[:, None],
    ],
    "flags": [pandas(FLAGS), pandas(FLAGS, "boolean"), polars(FLAGS), pandas(FLAGS, "Int8")],
    "moments": [
        *(pandas(MOMENTS, dtype) for dtype in (None, object, "datetime64[s]")),
        pandas(MOMENTS, "timestamp[us][pyarrow]"),
        pandas(pd.Series(MOMENTS).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        pandas([moment and moment.isoformat() for moment in MOMENTS]),
        polars(MOMENTS),
    ],
    "days": [pandas(DAYS, "datetime64[ns]"), pandas(DAYS), polars(DAYS), pandas(DAYS, "period[D]")],
}


@pytest.mark.parametrize(
    ("name", "number"), [(name, i) for name, forms in FORMS.items() for i in range(1, len(forms))]
)
def test_every_form_gives_the_same_inputs(name, number):
    np.testing.assert_allclose(encoded(FORMS[name][number]), encoded(FORMS[name][0]), atol=1e-6)


def test_a_number_becomes_a_rising_standardised_curve_and_a_flag_for_gaps():
    values = np.random.default_rng(0).lognormal(size=5000) ** 3
    values[:3] = np.nan, 1e30, np.inf
    curve, flag = encoded(pandas(values)).T
    assert (np.diff(curve[1:][np.argsort(values[1:])]) >= 0).all()
    np.testing.assert_allclose([curve.mean(), curve.std()], [0, 1], atol=0.01)
    assert curve[1] == curve[2] < 4
    assert np.flatnonzero(flag).tolist() == [0]


def test_a_gap_that_training_never_saw_counts_as_the_median():
    gap, median = encoded(pandas([None, 2.0]), pandas([1.0, 2.0, 9.0]))
    assert gap == median


def test_levels_are_indicators_and_rare_or_unseen_ones_are_zeros():
    found = encoded(pandas(["b", "once", "new", "a"]), pandas(["a", "a", "b", "b", "once"]))
    np.testing.assert_array_equal(found, [[0, 1], [0, 0], [0, 0], [1, 0]])


def test_codes_match_when_a_gap_turns_them_into_floats():
    found = encoded(pandas([7.0, None, 3.0]), pandas([3, 3, 7, 7], "category"))
    np.testing.assert_array_equal(found, [[0, 1], [0, 0], [1, 0]])


def test_long_codes_stay_apart():
    codes = [2**60, 2**60 + 1] * 2
    found = encoded(pandas(codes), pandas(codes, "category"))
    np.testing.assert_array_equal(found, [[1, 0], [0, 1]] * 2)


def test_ten_thousand_levels_are_one_column():
    levels = [f"id{i:05}" for i in range(10_000)]
    found = encoded(pandas([levels[-1], "new"]), pandas(levels * 2))
    np.testing.assert_array_equal(found, [[9999], [-1]])


def test_whole_numbers_in_text_are_read_as_amounts_and_as_levels():
    found = encoded(pandas(["10", "2", "33", "2", "10", "33"]))
    np.testing.assert_array_equal(found[:, :1], encoded(pandas([10, 2, 33, 2, 10, 33])))
    np.testing.assert_array_equal(found[:3, 1:], np.eye(3))


def test_a_stray_word_among_amounts_is_named():
    with pytest.raises(ValueError, match=r"'x' holds mostly numbers, but also '12 kg'"):
        encoded(pandas([*map(str, np.arange(100) / 7), "12 kg"]))


def test_useless_columns_give_no_input():
    frame = pd.DataFrame(
        {"same": 1.0, "empty": None, "id": list("abc"), "word": "w", "x": range(3)}
    )
    assert encoded(frame).shape == (3, 1)
    with pytest.raises(ValueError, match="No column of X has anything to learn"):
        encoded(frame.drop(columns="x"))


@pytest.mark.parametrize(
    ("later", "first", "message"),
    [
        (pandas(["many"]), pandas(NUMBERS), "'x' held numbers in training, but now holds 'many'"),
        (pandas(MOMENTS), pandas(NUMBERS), "'x' held numbers"),
        (pandas(NUMBERS), pandas(MOMENTS), "'x' held dates"),
        (polars([[1], [2]]), None, "'x' holds containers"),
        (pandas([1j, 2j]), None, "'x' holds complex"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), None, "'x' 2 times"),
        (pandas([]), None, "X is empty"),
    ],
)
def test_errors_name_the_column(later, first, message):
    with pytest.raises((TypeError, ValueError), match=message):
        encoded(later, first)
