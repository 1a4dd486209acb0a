import pandas as pd
import pytest

from ctxnorm.cli.arguments import read_file
from ctxnorm.core.target import class_labels, is_measurement

AGES = ["25", "25.0", "25.5", "25.50", *(f"{age}.25" for age in range(30, 60))]
FORMATS = ["csv", "xlsx", "parquet"]


def read(folder, ages, kind="csv", **given):
    frame, path = pd.DataFrame({"site": "a", "Age": ages, "x": 1}), folder / f"table.{kind}"
    write = {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[kind]
    write(path, index=False)
    return read_file(path, {}, {"target": "age", "context": "site", **given})[0]["Age"]


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("mark", ".,")
def test_a_measured_target_is_read_as_numbers(tmp_path, kind, mark):
    ages = read(tmp_path, ["NA", "", "null", *(age.replace(".", mark) for age in AGES)], kind)
    assert ages[:3].isna().all()
    assert ages[3:].tolist() == list(map(float, AGES))


@pytest.mark.parametrize("kind", FORMATS)
def test_stored_numbers_with_a_gap_are_a_measurement(tmp_path, kind):
    assert is_measurement(read(tmp_path, [None, *map(float, AGES)], kind))


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("ages", [AGES, list(map(str, range(18, 60)))])
def test_a_stray_word_is_named(tmp_path, kind, ages):
    with pytest.raises(ValueError, match=r"'old'.*--na"):
        class_labels(read(tmp_path, [*ages[:9], "old", *ages[9:]], kind))


def test_labels_stay_apart_when_classes_are_asked_for(tmp_path):
    with pytest.warns(UserWarning, match="keep them apart"):
        assert read(tmp_path, AGES, task="classify").tolist() == AGES
