import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from ctxnorm import ContextualNormalizer, load_model, save_model
from ctxnorm.core.times import ordinal_times

DAYS = pd.Series(pd.to_datetime(["2021-10-01", "2020-12-31", "2021-02-01"]))
DATES = {
    "datetime": DAYS,
    "zoned": DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "date": DAYS.dt.date,
    "arrow": DAYS.dt.date.astype(pd.ArrowDtype(pa.date32())),
    "period": DAYS.dt.to_period("D"),
    "text": DAYS.astype(str),
    "category": DAYS.astype(str).astype("category"),
    "unpadded": pd.Series(["2021/10/1", "2020/12/31", "2021/2/1"]),
}
OTHERS = {
    "offsets": pd.Series(["2021-01-01T09:00-05:00", "2021-01-01T12:00+02:00", "2021-01-01 11:00Z"]),
    "day first": pd.Series(["01/10/2021", "31/12/2020", "01/02/2021"]),
    "dotted": pd.Series(["1.10.2021 08:00", "31.12.2020", "1. 2. 2021"]),
    "month first": pd.Series(["12/31/20 1:00 PM", "12/31/20 12:30 AM", "12/31/20 11:00 am"]),
    "named": pd.Series(["1 Oct 2021", "December 31, 2020", "01-FEB-21"]),
    "year first": pd.Series(["2021.10.01", "2020.12.31", "2021.02.01"]),
    "months": pd.Series(["2021-10", "2020-12", "2021-02"]),
    "numbers": pd.Series([10, -1, 2.5]),
    "digits": pd.Series(["10", "01", "2"]),
    "clock": pd.Series(["10:00", "8:30:05", "9:15"]),
    "times": pd.Series([datetime.time(10), datetime.time(8), datetime.time(9)]),
    "durations": DAYS - DAYS[1],
    "ordered": pd.Series(pd.Categorical(["b10", "b1", "b2"], ["b1", "b2", "b3", "b10"], True)),
}


@pytest.mark.parametrize("kind", [*DATES, *OTHERS])
def test_times_are_put_in_order(kind):
    assert ordinal_times((DATES | OTHERS)[kind])[0].tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["03/04/2021", "05/04/2021"], "'03/04/2021', a form in which either the day or the month"),
        (["2021-01-01", "3.4.21 10:00"], "either the day or the month"),
        (["13/04/2021", "04/14/2021"], "neither the day nor the month comes first"),
        (["21-04-30", "21-05-01"], "either the day or the year"),
        (["4/30/55", "4/30/85"], "century is unknown"),
        (["31/04/2021", "13/04/2021"], "'31/04/2021', which is no date"),
        (["batch2", "batch10"], "'batch10', whose order in time is unknown"),
        (pd.Categorical(["batch2", "batch10"]), "order in time is unknown"),
        (["2021-02-28", "2021-02-30"], "'2021-02-30' among its dates"),
        (["2021-02-28", "now"], "'now' among its dates"),
        (["2021-02-28 10:00Z", "2021-02-28 11:00"], "with a time zone"),
    ],
)
def test_an_order_is_never_guessed(values, message):
    with pytest.raises(ValueError, match=message):
        ordinal_times(pd.Series(values, name="day"))


@pytest.mark.parametrize("kind", DATES)
def test_dates_are_cut_into_readable_intervals(kind, tmp_path):
    table = pd.DataFrame({"day": DATES[kind].repeat(4), "site": "a", "x": np.arange(12.0)})
    model = ContextualNormalizer(["day", "site"], bins=3, method="center").fit(table)
    model = load_model(save_model(model, tmp_path / "model.json"))
    names = ["(-inf, 2020-12-31]", "(2020-12-31, 2021-02-01]", "(2021-02-01, inf]"]
    assert model.contexts_.get_level_values(0).tolist() == names
    new = pd.DataFrame({"day": ["1999-01-01", "2021-02-01", "2030-01-01"], "site": "a", "x": 0.0})
    assert_allclose(model.transform(new)["x"], [-5.5, -9.5, -1.5])
    with pytest.raises(ValueError, match="between dates and numbers"):
        model.transform(new.assign(day=20210201))
