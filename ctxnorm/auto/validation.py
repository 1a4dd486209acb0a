"""Running the built-in pipelines on every fold. Steps that they share run once."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import config_context

from ctxnorm.auto.candidates import Candidate, Entrant
from ctxnorm.auto.folds import CodedRows, Fold
from ctxnorm.auto.judge import Judge, Performance
from ctxnorm.classifiers.scores import fit_sharpness, scores_for_classes


class _Scored(NamedTuple):
    """The test rows of a fold, as they reach the adjuster."""

    scores: np.ndarray
    features: np.ndarray


def validate(candidates: list[Candidate], judge: Judge) -> dict[Entrant, Performance]:
    """In the order of the candidates."""
    folds, n_classes, truth, is_whole = judge.folds, judge.n_classes, judge.truth, judge.whole
    # Those that differ only in their adjuster share a fitted classifier.
    stems = list(dict.fromkeys(each._replace(after=()) for each in candidates))
    # The settings are ours and the rows are checked, and on a small table checks cost the most.
    with config_context(skip_parameter_validation=True, assume_finite=True):
        scored = [_scored(stems, fold, n_classes) for fold in folds]
    sharpness = {
        stem: fit_sharpness(
            np.vstack([own[stem].scores for own in scored])[is_whole], truth[is_whole]
        )
        for stem in stems
    }
    results: dict[Entrant, Performance] = {}
    for candidate in candidates:
        stem = candidate._replace(after=())
        answers = [
            _answers(candidate.adjuster(fold.train, sharpness[stem]), fold, own[stem])
            for fold, own in zip(folds, scored, strict=True)
        ]
        results[candidate] = judge.performance(np.vstack(answers), sharpness[stem])
    return results


def _scored(stems: list[Candidate], fold: Fold, n_classes: int) -> dict[Candidate, _Scored]:
    tables: dict[tuple[str, ...], tuple[Any, Any]] = {(): (_table(fold.train), _table(fold.test))}
    scored = {}
    for before, stem in {stem.before: stem for stem in stems}.items():
        path: tuple[str, ...] = ()
        for name, step in stem.transformers("context"):
            (train, test), path = tables[path], (*path, name)
            if path not in tables:
                tables[path] = step.fit_transform(train, fold.train.classes), step.transform(test)
        # Checking a DataFrame takes longer than fitting a small one.
        first = 0 if "select" in before else 1
        train, test = (table.iloc[:, first:].to_numpy(np.float64) for table in tables[path])
        for each in (each for each in stems if each.before == before):
            model = each.classifier(fold.train, context=0).fit(train, fold.train.classes)
            scored[each] = _Scored(scores_for_classes(model, test, np.arange(n_classes)), test)
    return scored


def _table(rows: CodedRows) -> pd.DataFrame:
    table = pd.DataFrame(rows.X, copy=False).add_prefix("x")
    # As numbers, the codes of many small contexts would pass for a continuous one.
    table.insert(0, "context", pd.Categorical(rows.contexts))
    return table


def _answers(adjuster: Any, fold: Fold, scored: _Scored) -> np.ndarray:
    present, classes = np.unique(fold.train.classes, return_inverse=True)
    adjuster._fit_corrections(fold.train.contexts, classes)
    shares = np.zeros_like(scored.scores)
    shares[:, present] = adjuster._corrected(
        scored.scores[:, present], scored.features, fold.test.contexts
    )
    return shares
