"""Running every candidate on every fold. Steps that candidates share run once."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from ctxnorm.auto.candidates import Candidate
from ctxnorm.auto.folds import Fold
from ctxnorm.auto.steps import Correction, Preparation, fit_learner, learner_scores
from ctxnorm.classifiers.scores import fit_sharpness
from ctxnorm.strategies.adjusting.class_shares import corrected


class Trial(NamedTuple):
    """How a candidate did on the test rows of all folds, laid end to end."""

    is_right: np.ndarray
    sharpness: float


def validate(
    candidates: list[Candidate], folds: list[Fold], n_classes: int
) -> dict[Candidate, Trial]:
    """The trials, in the order of the candidates."""
    truth = np.concatenate([fold.test.classes for fold in folds])
    is_whole = ~np.concatenate([fold.is_skewed for fold in folds])
    trials = {}
    for before, sharing in groupby(sorted(candidates), key=lambda each: each.before):
        preparations = [Preparation(before, fold.train) for fold in folds]
        features = list(map(_test_features, preparations, folds))
        for learner, ending in groupby(sharing, key=lambda each: each.learner):
            scores = [
                learner_scores(fit_learner(learner, preparation, fold.train), test, n_classes)
                for preparation, fold, test in zip(preparations, folds, features, strict=True)
            ]
            sharpness = fit_sharpness(np.vstack(scores)[is_whole], truth[is_whole])
            for candidate in ending:
                answers = [
                    _answers(candidate, sharpness, *parts)
                    for parts in zip(folds, scores, features, strict=True)
                ]
                trials[candidate] = Trial(np.concatenate(answers) == truth, sharpness)
    return {candidate: trials[candidate] for candidate in candidates}


def _test_features(preparation: Preparation, fold: Fold) -> np.ndarray:
    X, contexts = fold.test.X, fold.test.contexts
    statistics = preparation.known if fold.is_known else preparation.estimate(X, contexts)
    return preparation.apply(X, contexts, statistics)


def _answers(
    candidate: Candidate, sharpness: float, fold: Fold, scores: np.ndarray, features: np.ndarray
) -> np.ndarray:
    correction = Correction.fit(candidate.after, sharpness, fold.train, scores.shape[1])
    contexts = fold.test.contexts
    probabilities = correction.probabilities(scores, features, contexts)
    factors = correction.known if fold.is_known else correction.estimate(probabilities, contexts)
    return corrected(probabilities, factors[contexts]).argmax(axis=1)
