import json
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.compose import make_column_transformer
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import ShuffleSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import ExtraTreeClassifier

from ctxnorm import (
    ContextualNormalizer,
    ContextualTransformer,
    ContextualWeighter,
    NearestNeighborImputer,
    ablate,
)
from ctxnorm.core.messages import ContextWarning
from ctxnorm.datasets import load_hepatitis, load_vowel

TABLES = ("table", "tests", "effects", "verdicts", "weights", "profiles", "predictions")
VOWEL = {"target": "vowel", "context": "speaker", "expand": "sex", "split": "split"}
HEPATITIS = {"target": "class", "context": "age", "bins": 5, "ignore": "sex"}
BRIEF = {"classifier": "nn", "strategy": "normalize"}

# From a separate implementation: correct of 462, McNemar's p, and the p by speaker.
REFERENCE = {
    "weight": (269, 0.152, 0.375),
    "expand": (253, 0.500, 0.781),
    "weight+expand": (272, 0.0649, 0.281),
    "normalize": (268, 0.502, 0.594),
    "normalize+weight": (295, 0.00604, 0.156),
    "normalize+expand": (274, 0.247, 0.359),
    "normalize+weight+expand": (305, 0.000288, 0.0625),
}
CONTROLS = ["control:majority", "control:global", "control:global+weight", "control:shuffled"]


@pytest.fixture(scope="module")
def vowel():
    return ablate(load_vowel(), group="speaker", **VOWEL)


def rows_of(result, classifier="nn"):
    return result.table[result.table["classifier"] == classifier].set_index("variant")


def noise(n=120):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(n, 3)), columns=["a", "b", "c"])
    return frame.assign(
        site=np.resize(["north", "south", "west"], n),
        label=random.choice(["ill", "well"], n),
        part=np.arange(n) % 2,
    )


def run(frame, **options):
    return ablate(frame, **{"target": "label", "context": "site", "split": "part"} | options)


@pytest.fixture(scope="module")
def vowel_case(vowel):
    return load_vowel(), VOWEL | {"group": "speaker"}, vowel


@pytest.fixture(scope="module")
def hepatitis_case():
    frame = load_hepatitis().assign(part=np.arange(155) % 3 == 0)
    options = HEPATITIS | {"split": "part", "classifier": "nn"}
    return frame, options, ablate(frame, **options)


@pytest.fixture(scope="module")
def equal_rows_case():
    frame = noise(200)
    frame = frame.assign(**{name: (frame[name] > 0) * 1.0 for name in "abc"})
    options = {"target": "label", "context": "site", "split": "part", "classifier": "nn"}
    return frame, options, ablate(frame, **options)


@pytest.fixture(params=["vowel_case", "hepatitis_case", "equal_rows_case"])
def fixed_split(request):
    """A table, its options and their result."""
    return request.getfixturevalue(request.param)


def test_vowel_gives_the_reference_counts(vowel):
    nn, mlr = rows_of(vowel)["correct"], rows_of(vowel, "mlr")["correct"]
    assert nn.index.tolist() == [
        "none",
        *REFERENCE,
        *CONTROLS,
        "control:context",
        "control:blind+weight",
    ]
    assert nn[list(REFERENCE)].tolist() == [row[0] for row in REFERENCE.values()]
    assert nn[["none", "control:global", "control:majority"]].tolist() == [258, 229, 42]
    assert abs(nn["control:shuffled"] - 229) <= 3 * 8
    assert mlr[["none", "weight", "normalize", "normalize+weight"]].tolist() == [154, 154, 184, 184]
    assert set(vowel.table["total"]) == {462}


@pytest.mark.parametrize("variant", REFERENCE)
def test_vowel_gives_the_reference_p_values(vowel, variant):
    row = rows_of(vowel).loc[variant]
    assert (row["test"], row["other_test"]) == ("permutation-by-group", "mcnemar")
    found = [float(f"{p:.3g}") for p in (row["other_p_value"], row["p_value"])]
    assert found == list(REFERENCE[variant][1:])


def test_vowel_gives_the_reference_weights_in_table_order(vowel):
    weights = vowel.weights.groupby("variant", sort=False)["weight"].agg(list)
    assert weights.index.tolist() == ["weight", "normalize+weight", "control:global+weight"]
    expected = [5.9147, 5.9490, 3.7046, 3.9022, 4.2913, 3.6512, 3.0485, 3.2997, 3.4964, 3.3044]
    assert weights["weight"] == pytest.approx(expected, abs=5e-5)


def test_vowel_synergy(vowel):
    effects = vowel.effects.set_index(["classifier", "effect"])["difference"]
    assert effects["nn", "synergy"] == pytest.approx((47 - (10 + 11 - 5)) / 462)


def test_the_use_of_unlabelled_test_rows_is_noted(vowel):
    notes = rows_of(vowel)["note"]
    noted = notes.index[notes.str.contains("unlabelled test rows")].tolist()
    assert noted == [name for name in notes.index if "normalize" in name or "shuffled" in name]
    blind = ablate(load_vowel(), unseen="global", strategy="normalize", classifier="nn", **VOWEL)
    assert "unlabelled" not in blind.verdict


def test_no_disagreement_gives_p_of_one(vowel):
    same = vowel.tests.query("classifier == 'mlr' and variant == 'weight'")
    same = same.query("against in ('none', 'control:global', 'control:blind+weight')")
    assert same["p_value"].tolist() == [1] * 7
    assert same["p_holm"].tolist()[:4] == [1] * 4
    assert not vowel.tests.drop(columns="p_holm").isna().any(axis=None)


def test_the_table_follows_from_the_predictions():
    frame = load_hepatitis().set_axis(np.arange(155)[::-1])
    result = ablate(frame, folds=2, scoring="balanced_accuracy", strategy="weight", **HEPATITIS)
    table = result.table.set_index(["classifier", "variant"])
    for key, rows in result.predictions.groupby(["classifier", "variant"]):
        true, predicted = rows["true"].tolist(), rows["predicted"].tolist()
        assert true == frame["class"].iloc[rows["row"]].tolist()
        assert table.loc[key, "correct"] == (rows["true"] == rows["predicted"]).sum()
        balanced = balanced_accuracy_score(true, predicted)
        assert table.loc[key, "balanced_accuracy"] == pytest.approx(balanced)
        assert table.loc[key, "ci_low"] < balanced < table.loc[key, "ci_high"]


def test_the_corrected_t_test_gets_the_sizes_of_the_splits():
    cv = ShuffleSplit(3, train_size=100, test_size=55, random_state=0)
    tests = ablate(load_hepatitis(), cv=cv, strategy="normalize", **HEPATITIS).tests
    tests = tests.query("classifier == 'nn' and variant == 'normalize' and against == 'none'")
    margin = dict(zip(tests["test"], tests["ci_high"] - tests["difference"], strict=True))
    assert (margin["corrected-t"] / margin["paired-t"]) ** 2 == pytest.approx(1 + 3 * 55 / 100)


def test_noise_scores_at_chance():
    frame = noise(1000)
    frame.loc[::7, "a"] = np.nan
    result = run(frame, split=None, ignore="part", folds=2)
    # The standard error is 0.016.
    assert result.table["accuracy"].between(0.44, 0.56).all()
    assert "helped" not in set(result.verdicts["verdict"])
    assert result.answer.startswith("No gain from site was found")


def test_test_labels_change_no_prediction(fixed_split):
    frame, options, result = fixed_split
    target = options["target"]
    changed = frame.copy()
    is_test = frame.index.isin(result.predictions["row"])
    changed.loc[is_test, target] = np.random.default_rng(0).permutation(frame.loc[is_test, target])
    before, after = result.predictions, ablate(changed, **options).predictions
    assert not before["true"].equals(after["true"])
    assert before["predicted"].equals(after["predicted"])


def test_row_order_changes_no_table(fixed_split):
    frame, options, first = fixed_split
    second = ablate(frame.sample(frac=1, random_state=0), **options)
    for name in TABLES[:-1]:
        assert_frame_equal(getattr(first, name), getattr(second, name), rtol=1e-9)


@pytest.mark.parametrize("splitting", [{}, {"split": None, "ignore": "part", "folds": 2}])
def test_the_number_of_jobs_changes_nothing(splitting):
    options = {"classifier": ["nn", "mlr", ExtraTreeClassifier()], **splitting}
    one, two = (run(noise(), jobs=jobs, **options) for jobs in (1, 2))
    for name in TABLES:
        assert_frame_equal(getattr(one, name), getattr(two, name), check_exact=True)
    assert one.run == two.run


def test_shared_steps_are_fitted_once_a_split(monkeypatch):
    fits, learn_columns = Counter(), ContextualTransformer._learn_columns

    def counted(self, X):
        if len(X) < 120:  # the profiles of the report take all rows
            fits[type(self)] += 1
        return learn_columns(self, X)

    monkeypatch.setattr(ContextualTransformer, "_learn_columns", counted)
    progress = []
    frame = noise()
    frame.loc[0, frame.select_dtypes(float).columns[0]] = np.nan
    run(frame, split=None, ignore="part", folds=2, progress=lambda *done: progress.append(done))
    # Normalizers: by context, global, shuffled, and to warn of gaps.
    # Weighters: raw, normalized, global, blind.
    assert fits == {NearestNeighborImputer: 2, ContextualNormalizer: 7, ContextualWeighter: 8}
    # On each of two folds: 12 variants with two classifiers, two without features, and the gaps.
    assert progress == [(done, 54) for done in range(1, 55)]


@pytest.mark.parametrize("case", ["vowel_case", "hepatitis_case"])
def test_a_pipeline_reproduces_its_row(case, request):
    frame, options, result = request.getfixturevalue(case)
    for (classifier, variant), rows in result.predictions.groupby(["classifier", "variant"]):
        train, test = frame.drop(index=rows["row"]), frame.loc[rows["row"]]
        model = result.pipeline(variant, classifier=classifier)
        model = pickle.loads(pickle.dumps(model.fit(train, train[options["target"]])))
        predicted = model.predict(test.drop(columns=options["target"]))
        assert predicted.tolist() == rows["predicted"].tolist(), (classifier, variant)


def test_a_pipeline_works_in_cross_validation():
    frame = noise()
    cv = [(frame.index[::2], frame.index[1::2]), (frame.index[1::2], frame.index[::2])]
    result = run(frame, split=None, ignore="part", cv=cv, classifier="nn", seed=np.int64(3))
    variant = "normalize+weight+expand"
    rows = result.predictions[result.predictions["variant"] == variant].sort_values("row")
    predicted = cross_val_predict(result.pipeline(variant), frame, frame["label"], cv=cv)
    assert predicted.tolist() == rows["predicted"].tolist()
    assert "cv=<listed rows>, seed=3" in json.loads(json.dumps(result.run))["command"]


def test_classifiers_by_path_and_with_column_names():
    by_name = make_pipeline(make_column_transformer(("passthrough", list("abc"))), GaussianNB())
    classifiers = {"named": by_name, "path": "sklearn.naive_bayes.GaussianNB(var_smoothing=1e-9)"}
    frame = noise()
    result = run(frame, classifier=classifiers, strategy="normalize")
    train, test = frame[::2], frame[1::2]
    expected = by_name.fit(train, train["label"]).score(test, test["label"])
    assert result.table.query("variant == 'none'")["accuracy"].tolist() == [expected] * 2


def test_only_random_classifiers_get_several_seeds():
    classifiers = {"nn": "nn", "tree": ExtraTreeClassifier()}
    result = run(noise(), classifier=classifiers, classifier_seeds=3, strategy="normalize")
    rows = result.predictions.query("classifier == 'tree' and variant == 'none'")
    scores = (rows["true"] == rows["predicted"]).groupby(rows["seed"]).mean()
    row = rows_of(result, "tree").loc["none"]
    assert [row["accuracy"], row["accuracy_sd"]] == pytest.approx([scores.mean(), scores.std()])
    assert (row["seeds"], rows_of(result).loc["none", "seeds"]) == (3, 1)


def test_a_strategy_of_ones_own_joins_the_grid():
    class Halve(ContextualTransformer):
        def fit_reference(self, X, context, y):
            self.factor_ = 0.5

        def transform_context(self, X, estimate):
            return X * self.factor_

    correct = rows_of(run(noise(), strategy=["normalize", Halve]))["correct"]
    assert correct.index[:4].tolist() == ["none", "normalize", "halve", "normalize+halve"]
    assert correct.iloc[:2].tolist() == correct.iloc[2:4].tolist()


def test_text_features_score_as_their_indicators():
    frame = noise()
    colour = pd.Series(np.resize(["blue", "green", "red"], len(frame)))
    as_text = frame.assign(a=np.where(frame["a"] > 0, "Yes", "no"), colour=colour)
    as_numbers = frame.assign(a=frame["a"] > 0).join(pd.get_dummies(colour))
    assert_frame_equal(run(as_text).table, run(as_numbers).table)


def test_the_order_of_the_columns_changes_no_score():
    frame = noise()
    assert_frame_equal(run(frame[frame.columns[::-1]]).table, run(frame).table)


def test_rows_without_a_class_are_left_out_and_the_table_is_untouched():
    frame = noise()
    frame.loc[[0, 5], "label"] = None
    before = frame.copy()
    with pytest.warns(ContextWarning, match="Left out 2 of 120 rows .* 'label'"):
        result = run(frame, **BRIEF)
    assert_frame_equal(result.table, run(frame.dropna(), **BRIEF).table)
    assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "lable"}, "nearest names are 'label'"),
        ({"target": "a", "task": "classify"}, "not a class"),
        ({"target": "site"}, "both the target and the context"),
        ({"context": []}, "at least one context"),
        ({"context": "a"}, "looks continuous.*bins"),
        ({"features": ["a", "label"]}, "both a feature and the target"),
        ({"ignore": ["a", "b", "c"]}, "No column is left"),
        ({"strategy": "normalise"}, "nearest names are 'normalize'"),
        ({"classifier": "knn"}, "neither one of 'nn'"),
        ({"classifier": "sklearn.decomposition.PCA"}, "not a scikit-learn classifier"),
        ({"classifier": "nn(k=3)"}, "arguments of the classifier"),
        ({"classifier": "nn(metric=far)"}, "failed on fold 1 with the classifier"),
        ({"scoring": "f9"}, "scoring must be one of"),
        ({"seed": 2**32}, "seed must be below"),
        *[({"jobs": jobs}, "jobs must be a whole") for jobs in (0, -2, 1.5, "2", None, True)],
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        run(noise(), **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.to_numpy(), "must be a pandas DataFrame"),
        (lambda f: f[:0], "no row"),
        (lambda f: f.assign(label="ill"), "only one class"),
        (lambda f: f.rename(columns={"b": "a"}), "more than one column named 'a'"),
        (lambda f: f.assign(a=f["a"].mask(f.index == 7, np.inf)), "'a' holds an infinity.* row 7"),
        (lambda f: f.assign(a=[*f["a"][1:], "?"]), "'a' holds numbers mixed with the text '\\?'"),
        (lambda f: f.assign(a=f["a"].astype(str)), "'a' holds numbers stored as text"),
    ],
)
def test_bad_tables_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        run(change(noise()))


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("splitting", [{}, {"split": None, "ignore": "split", "group": "speaker"}])
def test_a_failing_step_names_its_variant_and_fold(splitting, jobs):
    with pytest.raises(ValueError, match=r"'normalize' failed on fold 1: .*'speaker'"):
        ablate(load_vowel(), unseen="error", jobs=jobs, **(VOWEL | splitting))


def test_an_unknown_pipeline_is_refused(vowel):
    with pytest.raises(ValueError, match="variant must be one of 'none'"):
        vowel.pipeline("weight+normalize")
    with pytest.raises(ValueError, match="classifier must be one of 'nn', 'mlr'"):
        vowel.pipeline("none", classifier="cascade")
