import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from statsmodels.stats.multitest import multipletests

import ctxnorm
from ctxnorm.jobs.compare.figures import cliques
from tests.report.forms import as_latex, assert_same, contents


def sites(seed=0, shift=2.0, n=120):
    random = np.random.default_rng(seed)
    site, y = np.arange(n) % 6, np.arange(n) // 6 % 2
    X = random.normal(size=(n, 3)) + y[:, None] + shift * random.normal(size=(6, 3))[site]
    return pd.DataFrame(X, columns=list("abc")).assign(site=[f"s{at}" for at in site], y=y)


def table(seed=0, shift=2.0, **keys):
    return {"frame": sites(seed, shift), "target": "y", "context": "site"} | keys


METHODS = {
    "plain": "mlr",
    "by site": {"strategy": "normalize", "classifier": "mlr"},
    "near": {"strategy": ["scale"]},
}


@pytest.fixture(scope="module")
def many():
    return ctxnorm.compare({f"t{seed}": table(seed, folds=2) for seed in range(9)}, METHODS)


@pytest.mark.parametrize(
    "keys", [{"holdout_contexts": True, "folds": 3}, {"scoring": "log_loss", "folds": 2}]
)
def test_scores_and_tests_equal_the_ablations(keys):
    steps = {"none": [], "normalize+expand": ["normalize", "expand"], "control:global": ["scale"]}
    methods = {name: {"strategy": own, "classifier": "logistic"} for name, own in steps.items()}
    found = ctxnorm.compare({"t": table(**keys)}, methods).scores.set_index("method")
    own = table(**keys)
    ablation = ctxnorm.ablate(
        own.pop("frame"), **own, strategy=["normalize", "expand"], classifier="logistic"
    )
    expected = ablation.table.set_index("variant").loc[found.index]
    columns = [keys.get("scoring", "accuracy"), "ci_low", "ci_high"]
    np.testing.assert_allclose(found[["score", "ci_low", "ci_high"]], expected[columns], rtol=1e-12)


def test_steps_run_in_the_order_given_and_pipelines_are_scikit_learns():
    frame, cv = sites(), KFold(3)
    raw = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough"),
        LogisticRegression(),
    )
    pca, scaler, model = PCA(1), StandardScaler(), LogisticRegression()
    normalizer = ctxnorm.ContextualNormalizer("site")
    result = ctxnorm.compare(
        {"t": table(cv=cv)},
        {
            "raw": {"pipeline": raw},
            "blind": make_pipeline(scaler, pca, model),
            "steps": {
                "strategy": ["normalize", "sklearn.decomposition.PCA(1)"],
                "classifier": model,
            },
        },
    )
    X, y = frame.drop(columns="y"), frame["y"]
    expected = [
        cross_val_predict(raw, X, y, cv=cv),
        cross_val_predict(make_pipeline(scaler, pca, model), X[list("abc")], y, cv=cv),
        cross_val_predict(make_pipeline(normalizer, pca, model), X, y, cv=cv),
    ]
    assert result.scores["score"].tolist() == pytest.approx([(p == y).mean() for p in expected])


def test_tests_across_tables_equal_scipys(many):
    wide = many.scores.pivot(index="table", columns="method", values="score")
    friedman = many.tests.query("test == 'friedman'")
    assert friedman["p_value"].item() == pytest.approx(
        stats.friedmanchisquare(*wide.T.values).pvalue
    )
    pairs = many.tests.query("test == 'wilcoxon'")
    expected = [stats.wilcoxon(wide[p.method], wide[p.against]).pvalue for p in pairs.itertuples()]
    assert pairs["p_value"].tolist() == pytest.approx(expected)
    assert pairs["p_holm"].tolist() == pytest.approx(multipletests(expected, method="holm")[1])
    ranks = many.ranks.set_index("method")
    assert ranks["mean_rank"].to_dict() == wide.rank(axis=1, ascending=False).mean().to_dict()
    gains = wide["near"] - wide["plain"]
    record = ranks.loc["near", ["wins", "ties", "losses", "worst_loss"]].tolist()
    assert record == pytest.approx([sum(gains > 0), sum(gains == 0), sum(gains < 0), -gains.min()])
    assert many.answer.endswith("it beats all the rest.")
    assert cliques(many.ranks, many.tests) == [(1, 2)]


def test_few_or_repeated_tables_conclude_nothing():
    same = {f"t{seed}": table(folds=2) | {"seed": seed} for seed in range(6)}
    result = ctxnorm.compare(same, dict(list(METHODS.items())[:2]))
    # Six wins on the same rows are one win.
    assert result.ranks["wins"].max() == 6
    assert result.tests.query("test == 'wilcoxon'")[["wins", "p_holm"]].to_numpy().tolist() == [
        [1, 1]
    ]
    assert result.tests.query("test == 'friedman'")["p_value"].item() > 0.3
    assert "too few to conclude" in result.answer
    assert "hold the same rows" in str(result.run["notes"])


def test_a_loss_is_ranked_by_its_own_direction():
    frame = sites().assign(y=lambda rows: rows["a"] + rows["b"])
    methods = {"mean": "sklearn.dummy.DummyRegressor", "line": "mlr"}
    result = ctxnorm.compare({"t": table(frame=frame, scoring="mae")}, methods)
    assert result.ranks["method"].tolist() == ["line", "mean"]
    assert result.ranks["wins"].tolist() == [1, 0]


class Fussy(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        if "c" not in X:
            raise KeyError("c")
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return np.zeros(len(X), dtype=int)


def test_a_failure_is_reported_and_the_rest_goes_on(tmp_path, empty_figure_files):
    tables = {"narrow": table(ignore="c"), "whole": table(1)}
    result = ctxnorm.compare(tables, {"plain": "mlr", "fussy": Fussy()})
    assert result.scores["failure"].tolist() == ["", "It failed on fold 1: KeyError: 'c'", "", ""]
    assert result.scores["score"].isna().tolist() == [False, True, False, False]
    assert result.run["ranked_on"] == ["whole"]
    assert "'fussy' has no score on 'narrow'" in repr(result)
    again = ctxnorm.load_result(result.save(tmp_path / "first"))
    assert_same(again, result)
    assert contents(again.save(tmp_path / "second")) == contents(tmp_path / "first")


def test_skew_harms_only_what_assumes_the_mix():
    keys = {"holdout_contexts": True, "folds": 2, "shift": 0}
    result = ctxnorm.compare({"t": table(**keys, skew=[1, 0.5, "random"])}, METHODS)
    scores = result.scores.set_index(["method", "class_mix"])["score"]
    assert scores["by site", "50% of classes"] < 0.6 < scores["plain", "50% of classes"]
    whole = ctxnorm.compare({"t": table(**keys)}, METHODS).scores["score"]
    assert scores[:, "whole"].tolist() == whole.tolist()
    assert "'by site' uses the unlabelled test rows of new contexts." in repr(result)


def test_train_names_the_training_rows():
    frame = sites().assign(part=lambda rows: np.where(rows["site"] == "s0", "train", "test"))
    tables = {"a": table(train={"site": "s0"}), "b": table(frame=frame, split="part")}
    scores = ctxnorm.compare(tables, METHODS).scores["score"].tolist()
    assert scores[:3] == scores[3:]


@pytest.mark.parametrize(
    ("kind", "key", "value", "cause"),
    [
        ("table", "contxt", "site", "'context'"),
        ("table", "group", "sight", "'site'"),
        ("table", "folds", "5", "whole number"),
        ("table", "holdout_contexts", "false", "true or false"),
        ("table", "scoring", "acuracy", "must be one of"),
        ("table", "folds", 1000, "need a class"),
        ("table", "bins", "five", "whole number"),
        ("table", "train", 1, "names a column"),
        ("method", "strategy", ["align(method=corral)"], "must be one of"),
        ("method", "classifier", "sklearn.linear_model.Ridge", "'Ridge' is not"),
        ("table", "skew", 40, "up to 1"),
        ("table", "train", {"site": "s9"}, "No row"),
        ("table", "strategy", "normalize", "belongs to a method"),
        ("method", "strategy", ["normalise"], "'normalize'"),
        ("method", "strategy", ["normalize(method=zscor)"], "must be one of"),
        ("method", "strategy", ["adjust", "normalize"], "come last"),
        ("method", "strategy", ["gone.py:Mine"], "cannot be loaded"),
        ("method", "classifier", "sklearn.svm.SVC(C=-1)", "'C' parameter"),
        ("method", "classifier", ["nn", "mlr"], "one classifier"),
        ("method", "metric", "taxi", "must be one of"),
        ("method", "folds", 3, "belongs to a table"),
    ],
)
def test_a_mistake_names_its_entry_and_key_before_any_work(kind, key, value, cause):
    given = {"table": {"first": table(), "last": table()}, "method": {"first": {}, "last": {}}}
    given[kind]["last"][key] = value
    place = f"In the {kind} 'last', key '{key}': .*{re.escape(cause)}"
    with pytest.raises(ValueError, match=place):
        ctxnorm.compare(*given.values(), progress=lambda *_: pytest.fail("Work began."))


def test_latex_has_labels_and_keeps_names_as_text():
    result = ctxnorm.compare({"50% & more": table()}, {"a_b": "mlr", "$c λ≥1 όχι": "nn"})
    latex = as_latex(result)
    assert re.findall(r"\\label\{(.*?)\}", latex) == [
        *("tab:comparison-scores", "tab:comparison-ranks", "fig:comparison-ranks")
    ]
    assert all(text in latex for text in (r"50\% \& more", r"a\_b", r"\$c"))
    assert r"\ensuremath{\lambda}\ensuremath{\geq}1 όχι" in latex


SUITE = """
folds = 2

[[table]]
name = "sites"
file = "sites.csv"
target = "y"
context = "site"

[[method]]
name = "plain"
classifier = "models.py:model"

[[method]]
name = "mine"
strategy = ["mine.py:Shift"]
"""
PLUGIN = """
import ctxnorm
from amount import SHARE

class Shift(ctxnorm.ContextualTransformer):
    def estimate_context(self, X):
        return X.mean(axis=0)

    def transform_context(self, X, estimate):
        return X - SHARE * estimate
"""


@pytest.fixture
def suite(tmp_path):
    (folder := tmp_path / "study").mkdir()
    sites().to_csv(folder / "sites.csv", index=False)
    (folder / "mine.py").write_text(PLUGIN)
    (folder / "amount.py").write_text("SHARE = 1")
    (folder / "models.py").write_text("import ctxnorm\nmodel = ctxnorm.Discriminant()")
    (folder / "suite.toml").write_text(SUITE)
    return folder / "suite.toml"


def test_a_stopped_run_resumes_to_the_same_files(suite, command, tmp_path):
    def stop(done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ctxnorm.compare(suite, resume=tmp_path / "resumed/.finished", progress=stop)
    damaged = next((tmp_path / "resumed/.finished").iterdir())
    damaged.write_bytes(damaged.read_bytes()[:100])
    assert "Reused 2 finished fits" in command("compare study/suite.toml --out resumed").err
    assert command("compare study/suite.toml --out whole --jobs 2").code == 0
    names = json.loads((tmp_path / "whole/run.json").read_text())["files"]
    differing = [
        name
        for name in names
        if (tmp_path / "whole" / name).read_bytes() != (tmp_path / "resumed" / name).read_bytes()
    ]
    assert set(differing) <= {"times.csv", "report.html"} < set(names)
    assert ctxnorm.load_result("whole").kind == "comparison"


@pytest.mark.parametrize(
    ("file", "old", "new", "n_reused"),
    [
        ("amount.py", "1", "0", 2),
        ("mine.py", "X - ", "X + ", 2),
        ("models.py", "()", "(0.5)", 2),
        ("sites.csv", "s5", "s4", 0),
        ("suite.toml", "folds = 2", "folds = 2\nseed = 1", 0),
        ("suite.toml", 'name = "mine"', 'name = "mine"\nk = 3', 2),
        ("suite.toml", 'name = "mine"', 'name = "renamed"', 4),
    ],
)
def test_what_has_changed_is_never_reused(suite, tmp_path, file, old, new, n_reused):
    ctxnorm.compare(suite, resume=tmp_path / "kept")
    changed = suite.with_name(file)
    changed.write_text(changed.read_text().replace(old, new))
    again = ctxnorm.compare(suite, resume=tmp_path / "kept")
    assert again.n_reused == n_reused
    pd.testing.assert_frame_equal(again.scores, ctxnorm.compare(suite).scores)


MEASURES = ["accuracy", "roc_auc", "log_loss"]


def test_each_of_several_measures_gives_what_it_gives_alone(tmp_path, empty_figure_files):
    tables = {f"t{seed}": table(seed, folds=2) for seed in range(2)}
    result = ctxnorm.compare(tables, METHODS, scoring=MEASURES)
    loaded = ctxnorm.load_result(result.save(tmp_path))
    assert repr(loaded) == repr(result)
    for measure in MEASURES:
        alone, found = ctxnorm.compare(tables, METHODS, scoring=measure), loaded.by_measure(measure)
        assert found.answer == alone.answer
        assert alone.answer in " ".join(repr(result).split())
        for name in ("scores", "tests", "ranks"):
            pd.testing.assert_frame_equal(getattr(found, name), getattr(alone, name))
    assert result.answer == result.by_measure("accuracy").answer
    labels = re.findall(r"\\label\{(.*?)\}", (tmp_path / "table.tex").read_text())
    assert len(set(labels)) == len(labels) == 7


def test_several_measures_share_their_fits():
    done, methods = [], {"a": "logistic", "b": "lda"}
    recalls = ["recall(pos_label=0)", "recall(pos_label=1)"]
    tables = {"t": table(folds=2, scoring=["balanced_accuracy", "roc_auc", *recalls])}
    result = ctxnorm.compare(tables, methods, progress=lambda _, total: done.append(total))
    assert done == [4] * 4
    scores = result.scores.pivot(index="method", columns="measure", values="score")
    np.testing.assert_allclose(scores[recalls].mean(axis=1), scores["balanced_accuracy"])


def test_tables_may_have_measures_of_their_own():
    numeric = sites(1).assign(y=lambda rows: rows["a"] + rows["b"] ** 2)
    tables = {
        "classes": table(folds=2, scoring=["accuracy", "f1"]),
        "numbers": table(folds=2, frame=numeric, scoring=["r2", "mae"]),
    }
    result = ctxnorm.compare(tables, METHODS)
    assert result.ranks["measure"].unique().tolist() == ["first", "f1", "mae"]
    assert result.by_measure("first").scores["measure"].unique().tolist() == ["accuracy", "r2"]
    assert result.by_measure("mae").answer.startswith("On 'numbers'")
    with pytest.raises(ValueError, match="key 'scoring': Of 'accuracy' and 'mae'"):
        ctxnorm.compare({"t": table()}, METHODS, scoring=["accuracy", "mae"])


def test_scored_probabilities_have_a_reliability_diagram(many, tmp_path, empty_figure_files):
    tables = {"t": table(folds=2, scoring=["accuracy", "calibration_error"], skew=[1, 0.5])}
    result = ctxnorm.load_result(ctxnorm.compare(tables, METHODS).save(tmp_path))
    assert (tmp_path / "reliability.png").exists()
    assert "A constant guess" in " ".join(result.run["notes"])
    assert (
        sum(
            bool(axes.get_title()) or bool(axes.get_title("left"))
            for axes in result.plot("reliability").axes
        )
        == 2
    )
    for row in result.by_measure("calibration_error").scores.itertuples():
        points = pd.DataFrame(result.run["reliability"]["t"][row.class_mix][row.method])
        distances = (points["confidence"] - points["accuracy"]).abs()
        assert np.average(distances, weights=points["rows"]) == pytest.approx(row.score)
    with pytest.raises(ValueError, match="nothing to show"):
        many.plot("reliability")
