"""The built-in pipelines: which are tried, and the public estimators that they consist of."""

from itertools import product
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline

from ctxnorm.auto import constants
from ctxnorm.auto.folds import CodedRows
from ctxnorm.auto.learners import LEARNERS
from ctxnorm.strategies.adjusting.class_shares import class_counts, fitted_pseudo_rows
from ctxnorm.strategies.imputer import NearestNeighborImputer
from ctxnorm.strategies.registry import build_strategy

#: The steps before the classifier, as `--strategy` would take them.
_TRANSFORMERS = {
    "scale": f"normalize(clip={constants.FARTHEST})",
    "normalize": f"normalize(unseen=estimate, ignore_wild_cells=True, clip={constants.FARTHEST})",
    "mixture": f"normalize(unseen=estimate, method=mixture, clip={constants.FARTHEST})",
    "weight": "weight(relative=True)",
    "expand": "expand(joint=True)",
}
_ADJUSTING_METHODS = {"shares": "known", "em": "em", "match": "match"}
_SCALED, _WEIGHTED = ("scale",), ("scale", "weight")
_BY_CONTEXT = [("normalize", "weight"), ("mixture", "weight")]


class Entrant(Protocol):
    """What a leaderboard must know of a pipeline, built in or the user's. `str` gives its name."""

    @property
    def context_steps(self) -> int:
        """How many of its steps use the context. Fewer is simpler."""

    def fewest_rows(self, n_classes: int) -> int:
        """How many rows of a context it needs."""


class Candidate(NamedTuple):
    """A built-in pipeline: the names of its steps before the classifier, of that, and after it."""

    before: tuple[str, ...]
    learner: str
    after: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " > ".join(filter(None, ["+".join(self.before), self.learner, "+".join(self.after)]))

    @property
    def context_steps(self) -> int:
        return len({*self.before, *self.after} - {*_WEIGHTED})

    def fewest_rows(self, n_classes: int) -> int:
        to_estimate = max(n_classes, constants.FEWEST_ROWS_TO_ESTIMATE)
        needs = {
            "normalize": min(to_estimate, constants.ENOUGH_ROWS_TO_NORMALIZE),
            "match": to_estimate,
            "em": n_classes,
        }
        own = [needs.get(step, 0) for step in self.before + self.after]
        return max(constants.FEWEST_ROWS, *own) if self.context_steps else 0

    def pipeline(self, auto: Any, rows: CodedRows, sharpness: float) -> Pipeline:
        """Unfitted, for the table that `auto` has read, with settings that suit `rows`."""
        context, bins, names = auto.context, auto.bins, auto._encoder.names
        steps = [("impute", NearestNeighborImputer(context)), *self.transformers(context, bins)]
        if "expand" in self.before:
            # Its columns move the end of the table, and turn all names into text.
            positions = auto._encoder.positions
            context = names if all(isinstance(name, str) for name in names) else positions
        classifier = self.classifier(rows, context=context, bins=bins)
        adjuster = self.adjuster(rows, sharpness, estimator=classifier, context=context, bins=bins)
        return Pipeline([*steps, ("adjust", adjuster)])

    def transformers(self, context: Any, bins: Any = None) -> list[tuple[str, Any]]:
        """Each leaves the context columns where they are."""
        steps = []
        for name in filter(_TRANSFORMERS.__contains__, self.before):
            roles = {"context": context, "bins": bins, "keep_context": True}
            if self.before[0] == "scale" and name != "expand":
                roles = {"passthrough": context}
            steps.append((name, build_strategy(_TRANSFORMERS[name], **roles)))
        return steps

    def classifier(self, rows: CodedRows, **roles: Any) -> Any:
        is_one_class = (rows.classes == rows.classes[0]).all()
        model = DummyClassifier() if is_one_class else clone(LEARNERS[self.learner])
        if "select" in self.before:
            return build_strategy("select", estimator=model, **roles)
        return model

    def adjuster(self, rows: CodedRows, sharpness: float, **roles: Any) -> Any:
        """Turns scores into probabilities, so every pipeline ends in one."""
        methods = (_ADJUSTING_METHODS[step] for step in self.after if step != "smooth")
        method, settings = next(methods, "none"), dict[str, Any]()
        if method == "known":
            counts = class_counts(rows.contexts, rows.classes)
            pseudo_rows = fitted_pseudo_rows(counts[:, counts.any(axis=0)])
            settings["shrinkage"] = float(max(pseudo_rows, constants.LEAST_SHRINKAGE))
        elif method == "none":
            settings["unseen"] = "global"
        else:
            settings |= {"shrinkage": "auto", "min_rows": constants.FEWEST_ROWS}
        if "smooth" in self.after:
            neighbors = min(max(_repeats_of_a_row(rows), 1), constants.MOST_SMOOTHING_NEIGHBORS)
            settings |= {"smoothing": neighbors, "smooth_known": False}
        return build_strategy(
            "adjust",
            method=method,
            sharpness=sharpness * (constants.MATCHING_SHARPNESS if method == "match" else 1),
            max_training_rows=constants.MOST_SVM_ROWS if "svm" in self.learner else None,
            keep_context="select" in self.before,
            **settings | roles,
        )


def blind_candidates(rows: CodedRows) -> list[Candidate]:
    return _combined(rows, [_SCALED, _WEIGHTED], [()])


def for_new_contexts(rows: CodedRows, *, same_class_mix: bool) -> list[Candidate]:
    """Pipelines that learn a context from its unlabelled rows."""
    after: list[tuple[str, ...]] = [(), ("match" if same_class_mix else "em",)]
    if _repeats_of_a_row(rows):
        after += [("smooth",), ("smooth", "match")] if same_class_mix else [("smooth",)]
    found = _combined(rows, [_WEIGHTED, *_BY_CONTEXT], after)
    return [candidate for candidate in found if candidate.context_steps]


def for_known_contexts(rows: CodedRows) -> list[Candidate]:
    """Pipelines that learn a context from its training rows."""
    sizes = np.bincount(rows.contexts)
    found = _combined(rows, [_SCALED, *_BY_CONTEXT], [(), ("shares",)])
    if len(sizes) <= constants.MOST_EXPANDED_CONTEXTS:
        found += _combined(rows, [("scale", "expand"), ("normalize", "weight", "expand")], [()])
        if np.median(sizes) >= constants.FEWEST_ROWS_TO_SELECT:
            found += _combined(rows, [("scale", "select")], [()])
    return [candidate for candidate in found if candidate.context_steps and len(sizes) > 1]


def _repeats_of_a_row(rows: CodedRows) -> int:
    """How many other rows of its class a context typically has."""
    counts = class_counts(rows.contexts, rows.classes)
    return int(np.median(counts[counts > 0])) - 1


def _combined(rows: CodedRows, before: list[Any], after: list[Any]) -> list[Candidate]:
    is_wide = rows.X.shape[1] > constants.MOST_QUADRATIC_FEATURES
    learners = [name for name in LEARNERS if not (is_wide and name == "qda")]
    return [Candidate(*parts) for parts in product(before, learners, after)]
