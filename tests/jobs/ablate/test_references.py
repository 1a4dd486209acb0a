"""A baseline of several classes, and reference rows that are not scored."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ctxnorm import ContextualNormalizer, ablate, load_result


def batches():
    random = np.random.default_rng(0)
    batch, kind = np.arange(240) // 40, np.array(["QC", "blank", "cow", "sheep"] * 60)
    x = 10 * batch + 3 * (kind == "sheep") + random.normal(size=240) / 3
    return pd.DataFrame({"batch": batch, "kind": kind, "x": x})


def test_several_labels_are_the_rows_of_any_of_them():
    table = batches()
    model = ContextualNormalizer("batch", baseline=["QC", "blank"], method="center")
    output = model.fit_transform(table[["batch", "x"]], table["kind"])
    means = table["x"].where(table["kind"].isin(["QC", "blank"])).groupby(table["batch"])
    assert_allclose(output["x"], table["x"] - means.transform("mean"))


@pytest.mark.usefixtures("without_figures")
def test_references_serve_held_out_batches_and_are_never_scored(command):
    (table := batches()).to_csv("in.csv", index=False)
    command(
        "ablate in.csv --target kind --context batch --holdout-contexts --strategy normalize "
        "--classifier nn --baseline qc --baseline blank --drop-baseline --out result"
    )
    result = load_result("result")
    assert set(result.predictions["row"]) == set(table.index[table["kind"].isin(["cow", "sheep"])])
    assert result.table.set_index("variant").loc["normalize", "accuracy"] > 0.95
    assert any("120 rows of 'QC', 'blank'" in note for note in result.run["notes"])


def test_dropping_needs_labels():
    with pytest.raises(ValueError, match="needs the reference classes"):
        ablate(batches(), target="kind", context="batch", drop_baseline=True)
