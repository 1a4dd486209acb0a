"""Ids, codes and copies of the target are no features, and the mark of a gap is refused."""

import numpy as np
import pandas as pd
import pytest

from ctxnorm.core.messages import collect_warnings
from ctxnorm.core.roles import Request, Use, resolve

N = 120
ROWS, RANDOM = np.arange(N), np.random.default_rng(0)
Y, NOISE = RANDOM.integers(3, size=N), RANDOM.normal(size=N)
TABLE = pd.DataFrame({"site": ROWS // 30, "y": Y, "u": RANDOM.normal(size=N)})
CLEAN = {
    "age": RANDOM.integers(20, 100, N),
    "counts": RANDOM.poisson(3 * np.exp(NOISE)),
    "large counts with zeros": RANDOM.poisson(25, N) * (ROWS % 9 > 0),
    "skewed with zeros": np.exp(NOISE) * (ROWS % 3 > 0),
    "income": np.sort(RANDOM.choice(100_000, N, replace=False)),
    "body_mass_index": RANDOM.integers(18, 40, N),
    "ID1": RANDOM.poisson(500, N),
    "lipid": RANDOM.poisson(50, N),
    "n_orders": RANDOM.poisson(20, N),
    "percent": np.append(RANDOM.integers(50, 90, N - 1), 99),
    "wide": np.append(300 * NOISE[1:], -999),
}


def left_out(use, table=TABLE, target="y", **columns):
    with collect_warnings():
        request = Request(target=target, context="site")
        return resolve(table.assign(**columns), request, use).roles.left_out


def marked(values, mark):
    return np.where(ROWS == 7, mark, values)


@pytest.mark.parametrize("use", Use)
def test_ordinary_columns_are_features(use):
    assert left_out(use, **CLEAN) == []
    assert left_out(use, TABLE.assign(**CLEAN)[:8]) == []


@pytest.mark.parametrize("use", Use)
def test_ids_and_copies_of_the_class_are_left_out_unless_named(use):
    columns = {
        "subject_id": 1000 + 7 * (ROWS // 2),
        "MRN": RANDOM.choice(10**7, N),
        "PatientID": 2**60 + 3 * ROWS,
        "n": RANDOM.permutation(N) + 500.0,
        "injected": np.concatenate([RANDOM.permutation(30) + 1 for _ in range(4)]),
        "code": np.where(ROWS % 10, 10 * Y, np.nan),
    }
    assert left_out(use, **columns) == list(columns)
    request = Request(target="y", context="site", features="*")
    assert resolve(TABLE.assign(**columns), request, use).roles.features == ["u", *columns]


def test_a_part_of_the_class_stays_and_the_outcome_in_another_unit_goes():
    assert left_out(Use.FIT, coarser=Y > 0, word=np.array(list("abc"))[Y]) == ["word"]
    recoded = {"inches": 9 - NOISE / 2.54, "exp": np.exp(NOISE), "close": NOISE + TABLE["u"] / 9}
    assert left_out(Use.FIT, target="size", size=NOISE, **recoded) == ["inches", "exp"]


def test_codes_are_no_features_of_a_harmonization():
    codes = {"diagnosis": 1 + ROWS % 2, "smokes": ROWS % 5 % 2, "stage": ROWS % 4}
    assert left_out(Use.HARMONIZE, **codes) == left_out(Use.AUDIT, **codes) == list(codes)
    assert left_out(Use.NORMALIZE, **codes) == ["diagnosis"]
    assert left_out(Use.FIT, **codes) == []


def test_a_table_of_ratings_or_of_ranks_keeps_them():
    assert left_out(Use.HARMONIZE, **{f"q{at}": RANDOM.integers(1, 6, N) for at in range(6)}) == []
    assert left_out(Use.FIT, **{f"r{at}": RANDOM.permutation(N) for at in range(4)}) == []


@pytest.mark.parametrize("use", Use)
@pytest.mark.parametrize(
    ("values", "mark", "flag"),
    [
        (2.5 + NOISE / 5, -9999, "--na -9999"),
        (25 + 3 * NOISE, 0, "--na v=0"),
        (np.round(120 + 12 * NOISE), 0, "--na v=0"),
        (CLEAN["age"], 999, "--na 999"),
        (CLEAN["age"], -99, "--na -99"),
        (np.round(60 + 8 * NOISE), -1, "--na v=-1"),
        (NOISE.astype(np.float32), np.float32(-999.9), "--na -999.9"),
    ],
)
def test_the_mark_of_a_gap_is_refused_unless_it_is_real(use, values, mark, flag):
    table = TABLE.assign(v=marked(values, mark))
    with pytest.raises(ValueError, match=rf"'v' holds .*\({flag}\).*\(--real "):
        resolve(table, Request(target="y", context="site"), use)
    request = Request(target="y", context="site", real=round(float(mark), 1))
    assert resolve(table, request, use).roles.features == ["u", "v"]


def test_a_covariate_and_an_outcome_are_checked_too():
    table = TABLE.assign(v=marked(NOISE, -999))
    for said in ({"target": "v"}, {"target": "y", "covariate": "v"}):
        with pytest.raises(ValueError, match="'v' holds -999"):
            resolve(table, Request(context="site", **said), Use.FIT)


def test_a_batch_of_zeros_is_left_to_the_harmonizer():
    assert left_out(Use.HARMONIZE, v=np.where(ROWS < 30, 0, 55 + NOISE)) == []


def test_the_numbers_of_subjects_with_one_class_each_are_ids_and_make_groups():
    cow = 1 + ROWS % 20
    table = TABLE.assign(cow=cow, y=np.where(cow == 1, "QC", np.where(cow < 11, "C", "S")))
    assert left_out(Use.HARMONIZE, table, score=RANDOM.integers(20, size=N)) == ["cow"]
    named = table.drop(columns="y").rename(columns={"cow": "Sample_Rep"})
    assert left_out(Use.HARMONIZE, named, None) == ["Sample_Rep"]
    with collect_warnings():
        groups = resolve(table, Request(target="y", context="site"), Use.FIT).groups
    # Nineteen cows, and each of the six quality controls.
    assert len(groups.categories) == 25
