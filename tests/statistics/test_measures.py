"""Each measure against scikit-learn, and its error against leaving out one row at a time."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from ctxnorm.statistics.measures import MEASURES, REGRESS, Answers
from ctxnorm.statistics.scorers import check_scoring, choose_measure, jackknife_terms


def ranking(function):
    def score(y, answers):
        if answers.scores.shape[1] == 2:
            return function(y, answers.scores[:, 1])
        return function(np.eye(answers.scores.shape[1])[y], answers.scores, average="macro")

    return score


def calibration_error(y, answers):
    confidence, hits = answers.scores.max(axis=1), answers.predicted == y
    edges = np.linspace(0, 1, 11)
    sure, right = (
        np.histogram(confidence, edges, weights=1.0 * own)[0] for own in (confidence, hits)
    )
    return np.abs(sure - right).sum() / len(y)


PEERS = {
    "calibration_error": calibration_error,
    "accuracy": lambda y, a: metrics.accuracy_score(y, a.predicted),
    "balanced_accuracy": lambda y, a: metrics.balanced_accuracy_score(y, a.predicted),
    "f1_macro": lambda y, a: metrics.f1_score(y, a.predicted, average="macro"),
    "log_loss": lambda y, a: metrics.log_loss(y, a.scores),
    "roc_auc": ranking(metrics.roc_auc_score),
    "average_precision": ranking(metrics.average_precision_score),
    "r2": lambda y, a: metrics.r2_score(y, a.predicted),
    "mae": lambda y, a: metrics.mean_absolute_error(y, a.predicted),
    "rmse": lambda y, a: metrics.root_mean_squared_error(y, a.predicted),
}


# One leaves its weights to the caller, and the other bends wherever a range is exactly true.
NOT_SMOOTH = ("balanced_accuracy", "calibration_error")


def sample(name, n_classes, n=300):
    random = np.random.default_rng(n_classes)
    if MEASURES[name].task == REGRESS:
        y = random.normal(size=n)
        return y, Answers(y + random.normal(size=n))
    y = np.minimum(random.geometric(0.6, n) - 1, n_classes - 1)
    # Rounded, so that scores tie.
    scores = softmax((np.eye(n_classes)[y] + random.normal(size=(n, n_classes))).round(), axis=1)
    return y, Answers(scores.argmax(axis=1), scores)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", MEASURES)
def test_the_score_is_scikit_learns(name, n_classes):
    y, answers = sample(name, n_classes)
    assert MEASURES[name].score(y, answers) == pytest.approx(PEERS[name](y, answers))


@pytest.mark.parametrize("name", [name for name in MEASURES if name not in NOT_SMOOTH])
def test_the_terms_are_the_jackknifes_pseudo_values(name):
    measure, (y, answers) = MEASURES[name], sample(name, 3)
    pseudo = jackknife_terms(measure, y, answers, np.arange(len(y)))
    terms = measure.terms(y, answers).astype(float)
    assert np.corrcoef(terms, pseudo)[0, 1] > 0.999
    assert terms.std() == pytest.approx(pseudo.std(), rel=0.04)


@pytest.mark.parametrize(
    ("scoring", "name", "expected"),
    [
        ("matthews_corrcoef", "matthews_corrcoef", lambda y, a: metrics.matthews_corrcoef(y, a[0])),
        (metrics.get_scorer("roc_auc"), "roc_auc_score", PEERS["roc_auc"]),
        (metrics.get_scorer("neg_log_loss"), "neg_log_loss", lambda *a: -PEERS["log_loss"](*a)),
        (
            metrics.make_scorer(metrics.recall_score, pos_label="ill"),
            "recall_score",
            lambda y, a: metrics.recall_score(y, a.predicted, pos_label=0),
        ),
        (lambda model, X, y: np.mean(model.predict(X) == y), "score", PEERS["accuracy"]),
    ],
)
def test_any_scorer_is_a_measure(scoring, name, expected):
    classes, (y, answers) = np.array(["ill", "well"]), sample("accuracy", 2)
    measure = choose_measure(scoring, classes[y], classes)
    assert (measure.name, measure.sign) == (name, 1)
    assert measure.score(y, answers) == pytest.approx(expected(y, answers))


@pytest.mark.parametrize("scoring", [metrics.f1_score, "neg_mean_squared_error"])
def test_a_scorer_that_cannot_work_is_refused_at_once(scoring):
    classes = np.array(["a", "b", "c"])
    with pytest.raises(ValueError, match="make_scorer"):
        choose_measure(scoring, classes, classes)


@pytest.mark.parametrize("name", ["f1", "precision", "recall", "jaccard", "average_precision"])
@pytest.mark.parametrize(
    ("classes", "arguments", "positive"),
    [
        (["no", "yes"], "", "yes"),
        (["ill", "well"], "(pos_label=ill)", "ill"),
        (["a b", "c", "d"], "(pos_label='a b')", "a b"),
        ([False, True], "", True),
        ([2, 4], "", 4),
        ([1, 2], "(pos_label=2)", 2),
    ],
)
def test_a_measure_of_one_class_takes_any_labels(name, classes, arguments, positive):
    classes, (y, answers) = np.array(classes), sample("accuracy", len(classes))
    check_scoring(name + arguments)
    measure, at = choose_measure(name + arguments, classes[y], classes), classes == positive
    said = answers.scores[:, at.argmax()] if measure.needs else at[answers.predicted]
    assert measure.score(y, answers) == pytest.approx(
        getattr(metrics, f"{name}_score")(at[y], said)
    )
    assert (measure.name, measure.positive) == (name, positive)
    assert measure.notes[0].startswith(f"The positive class is {positive!r};")


def test_among_numbers_the_positive_class_of_f1_is_scikit_learns():
    assert choose_measure("f1", np.array([1, 2]), np.array([1, 2])).positive == 1


@pytest.mark.parametrize(
    ("scoring", "classes", "remedy"),
    [
        ("f1", np.array(["a", "b", "c"]), r"f1\(pos_label='c'\).*f1_macro"),
        ("recall(pos_label=z)", np.array(["a", "b"]), "one of 'a', 'b'; got 'z'"),
        ("recall(label=a)", np.array(["a", "b"]), "arguments of the measure"),
        ("f1", None, "--task classify"),
    ],
)
def test_a_measure_without_its_class_is_refused(scoring, classes, remedy):
    with pytest.raises(ValueError, match=remedy):
        choose_measure(scoring, classes, classes)


def test_each_measure_has_its_format():
    shown = {name: MEASURES[name].shown(0.12345) for name in ("accuracy", "roc_auc", "mae")}
    assert shown == {"accuracy": "12.3%", "roc_auc": "0.123", "mae": "0.123"}
    assert [MEASURES["mae"].shown_gain(x) for x in (12345.6, -0.00012345)] == [
        "+12,346",
        "-0.000123",
    ]
