"""`predict`: from a table with classes and a new one, to the new rows' classes."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress, count
from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.auto.classifier import AutoContextClassifier
from ctxnorm.core.cautions import warn_of_pitfalls
from ctxnorm.core.columns import Columns, as_list, named_by_text
from ctxnorm.core.contexts import Bins, ContextEncoder, bin_counts
from ctxnorm.core.labels import plain_text, spellings_of, warn_of_letter_case
from ctxnorm.core.matching import FEATURE, Template
from ctxnorm.core.messages import Stages, check_choice, collect_warnings, listed, warn
from ctxnorm.core.names import folded
from ctxnorm.core.ranges import Ranges, trusted_ranges
from ctxnorm.core.roles import Problem, column_name, define_problem
from ctxnorm.core.screening import refuse_sentinels
from ctxnorm.core.target import refuse_measurement
from ctxnorm.core.units import units_of
from ctxnorm.engine.classifiers import ask, columns_read
from ctxnorm.engine.methods import Method, MethodPlan
from ctxnorm.engine.options import Options, Running
from ctxnorm.engine.running import check_size, describe_data, fit_pipeline
from ctxnorm.engine.task import with_task
from ctxnorm.jobs.predict.decisions import decisions_for
from ctxnorm.jobs.predict.result import PredictionResult
from ctxnorm.report import words
from ctxnorm.report.folder import new_run
from ctxnorm.statistics.measures import CLASSIFY, Answers
from ctxnorm.statistics.splitters import Split
from ctxnorm.strategies.disclosure import ASSUMES_MIX, USES_ALL_ROWS, USES_NEW_ROWS, disclosures

_FEW_ROWS = 8


def predict(
    train: Any,
    new: Any,
    *,
    target: str | int,
    context: Columns,
    classifier: Any = "auto",
    strategy: Any = None,
    bins: Bins = None,
    features: Columns = None,
    ignore: Columns = None,
    covariate: Columns = None,
    group: Columns = None,
    time: str | int | None = None,
    seed: int = 0,
    same_class_mix: bool = False,
    scoring: Any = "accuracy",
    task: str | None = None,
    unseen: str | None = None,
    independent_rows: bool = False,
    real: Any = None,
    extrapolate: bool = False,
    progress: Stages | None = None,
) -> PredictionResult:
    """Learn from a table whose rows have their classes, and classify the rows of a new one.

    The method is validated on held-out training rows, for each kind of context that the new
    table has: those that training has too, and new ones. A new context may be corrected with its
    own unlabelled rows, so give all of them in one call. The result says if that was done.

    Parameters
    ----------
    train : DataFrame of shape (n_samples, n_columns)
        The features, the context and the classes, from pandas, Polars or Arrow. Rows without a
        class or a context are left out, with a warning.
    new : DataFrame of shape (n_new, n_new_columns)
        The same features and context, found by name in any order and letter case. Its other
        columns are never used, not even the target.
    target : column
        The class.
    context : column or list of columns
        Where or how a row was measured, such as the site. Several give their combinations.
    classifier : str or estimator, default="auto"
        "auto" lets `AutoContextClassifier` choose how to use the context. Otherwise any
        classifier that `ablate` takes: a name such as "nn" or "svm", an import path, or an
        estimator.
    strategy : str, transformer or list of these, optional
        The steps before a classifier other than "auto", in order, such as "normalize". Without
        one, that classifier ignores the context.
    bins : int or dict, optional
        Cuts a context of numbers or dates into so many intervals of equal count.
    features, ignore : column or list of columns, optional
        By default every column of `train` without another role is a feature.
    covariate : column or list of columns, optional
        What harmonizing must keep, such as age. Both tables need it.
    group : column or list of columns, optional
        Validation keeps the rows of a group together. Only `train` needs it.
    time : column, optional
        Validation trains only on the past. Only `train` needs it.
    seed : int, default=0
        For the folds, and all else that is drawn at random.
    same_class_mix : bool, default=False
        States that every context holds the classes in the training proportions.
    scoring : str or callable, default="accuracy"
        The measure that "auto" chooses by, or that another classifier is also scored by.
    task : {"classify"}, optional
        Takes a target of many numbers as classes. Otherwise a measurement is refused.
    unseen : {"estimate", "global", "error"}, optional
        What a context that training lacks gets. By default it is estimated from its own rows.
    independent_rows : bool, default=False
        Without a `group`, validation keeps copies of a row and runs of similar consecutive rows
        together, and the result says so. True states that every row stands alone.
    real : number or list of numbers, optional
        Values such as 0 or -999 that are measured. Otherwise one that lies far from the rest of
        its column, in either table, is refused as the mark of a gap.
    extrapolate : bool, default=False
        Take the new table's numbers as they are. By default a column is refused that seems to be
        in another unit or coding, or that lies far outside the range of training.
    progress : callable, optional
        Called with the name of each stage, the work done, and the work in all or None.

    Returns
    -------
    result : PredictionResult
        Each new row's class and probabilities, what was chosen, and how well it validated.

    See Also
    --------
    ablate : Says whether the context helps at all.
    AutoContextClassifier : The default method, as an estimator that can be kept and used again.

    Examples
    --------
    >>> from ctxnorm.datasets import load_vowel
    >>> vowels = load_vowel()
    >>> train, new = vowels[vowels["split"] == "train"], vowels[vowels["split"] == "test"]
    >>> result = predict(
    ...     train, new, target="vowel", context="speaker", features="f*",
    ...     classifier="mlr", strategy="normalize",
    ... )
    >>> result.probabilities.shape
    (462, 11)
    >>> print(f"{(result.predicted == new['vowel']).mean():.0%}")
    40%
    """
    with collect_warnings() as warnings:
        predictor = Predictor(
            classifier,
            strategy,
            target=target,
            context=context,
            bins=bins,
            features=features,
            ignore=ignore,
            covariate=covariate,
            group=group,
            time=time,
            seed=seed,
            same_class_mix=same_class_mix,
            scoring=scoring,
            task=task,
            unseen=unseen,
            independent_rows=independent_rows,
            real=real,
            extrapolate=extrapolate,
        )
        with about("the training table"):
            predictor.read_training(train)
        with about("the new table"):
            new = named_by_text(new)
        rows = predictor.match(new, "the new table")
        result = predictor.classify(rows, new.columns.tolist(), progress)
    for message in warnings.values():
        warn(message)
    result.run["warnings"] = list(warnings.values())
    return result


class Predictor:
    """The steps of one prediction: `read_training`, `match`, then `classify`.

    They stand apart because a new file can only be read once the columns' roles are known.
    """

    problem: Problem
    template: Template

    def __init__(
        self,
        classifier: Any = "auto",
        strategy: Any = None,
        extrapolate: bool = False,
        **given: Any,
    ) -> None:
        """`given` holds the other keywords of `predict`."""
        self._extrapolate = extrapolate
        check_choice("task (--task)", given.get("task") or CLASSIFY, [CLASSIFY])
        keys = {"classifier": classifier, "strategy": strategy}
        self._method = Method.load(keys, AutoContextClassifier)
        self._options = Options(**given | self._method.settings)
        steps = [*as_list(strategy), classifier]
        self._name = ", then ".join(" ".join(str(step).split()) for step in steps)

    def read_training(self, train: Any) -> None:
        """Give the training table's columns their roles."""
        frame, options = named_by_text(train), self._options
        if options.task is None:
            refuse_measurement(
                frame[column_name(frame, options.target, "target")],
                "predict gives only classes, so name a column of those, or give task='classify' "
                "(--task classify)",
            )
        self._options = with_task(frame, replace(options, task=CLASSIFY))
        self.problem = define_problem(frame, self._options)
        rows = np.arange(len(self.problem.y))
        warn_of_pitfalls(self.problem, [Split(rows, rows[:0])], trusts_mix=False)
        self.template = replace(
            _template(self.problem),
            units={} if self._extrapolate else units_of(frame),
            spellings=spellings_of(frame),
        )

    def match(self, new: pd.DataFrame, subject: str, unit: str = "row") -> pd.DataFrame:
        """The new rows in the terms of training. Messages call their table `subject`."""
        if new.empty:
            raise ValueError(f"There is nothing to classify, since {subject} is empty.")
        rows = self.template.select(new, subject)
        template, as_text = self.template.beside(rows, subject)
        train = self.problem.frame.copy(deep=False)
        train.attrs = {}
        for name in as_text:
            train[name] = plain_text(train[name], template.spellings.get(name))
        with about(subject):
            rows = template.conform(rows, unit)
            roles = replace(self.problem.roles, features=_telling_features(template, rows))
        self.problem = replace(self.problem, frame=train, roles=roles)
        with about(subject):
            self._refuse_other_numbers(rows)
        return rows

    def classify(
        self, rows: pd.DataFrame, header: Sequence[str], progress: Stages | None
    ) -> PredictionResult:
        """Train, validate, and answer for the matched rows of a table with this `header`."""
        plan = MethodPlan(self._method, self.problem, self._options, needs_probabilities=True)
        if plan.auto is not None and plan.strategies:
            raise ValueError(
                "auto chooses its own steps: leave strategy (--strategy) out, or name a classifier."
            )
        check_size(self.problem, plan.strategies, 1, Running())
        progress = progress or (lambda stage, done, total: None)

        progress("training", 0, None)
        pipeline = fit_pipeline(self.problem, plan)
        index, rows = rows.index, rows[self.problem.inputs.columns].reset_index(drop=True)
        with disclosures() as statements, trusted_ranges():
            answers = ask(pipeline, rows, self.problem.classes, with_scores=True)
        if not self._extrapolate and statements.isdisjoint([USES_NEW_ROWS, USES_ALL_ROWS]):
            # Nothing has corrected the rows of new contexts.
            self._refuse_rescaled(rows[~self._contexts(rows)[1]], is_new=True)

        progress("validating", 0, None)
        with trusted_ranges():
            decisions = decisions_for(rows, plan, pipeline, self._name)
        predictions = _predictions(self.problem, answers, header).set_axis(index)
        # The column's name and the classes' type are needed to read the predictions again.
        stored = {"predicted": predictions.columns[0], "classes": _classes(self.problem).tolist()}
        run = new_run(PredictionResult.kind) | {
            "data": describe_data(self.problem) | stored,
            "options": self._options.as_json(),
            "notes": _notes(plan, decisions, sorted(statements), header),
            "warnings": [],
        }
        return PredictionResult(predictions, decisions, run)

    def _contexts(self, rows: pd.DataFrame) -> tuple[ContextEncoder, np.ndarray]:
        """The training contexts among the carried columns, and which rows are in one of them."""
        roles = self.problem.roles
        train = self.problem.frame[roles.carried]
        encoder = ContextEncoder(train, range(len(roles.context)), roles.bins)
        encoder.learn(train)
        return encoder, encoder.encode(rows[roles.carried]).codes < len(encoder)

    def _refuse_other_numbers(self, rows: pd.DataFrame) -> None:
        roles = self.problem.roles
        self._refuse_sentinels(rows)
        if self._extrapolate:
            return
        encoder, is_known = self._contexts(rows)
        covariates = range(len(roles.context), len(roles.carried))
        ranges = Ranges.of_conditions(self.problem.frame[roles.carried], encoder, covariates)
        if ranges is not None:
            ranges.refuse_far(rows[roles.carried])
        self._refuse_rescaled(rows[is_known])

    def _refuse_sentinels(self, rows: pd.DataFrame) -> None:
        """A value within the range of training is as real here as it was there."""
        roles, labels = self.problem.roles, self.template.labels
        numbers = [name for name in [*roles.features, *roles.covariates] if name not in labels]
        train, rows = self.problem.frame[numbers], rows[numbers]
        names = list(compress(numbers, Ranges.of(train, range(len(numbers))).are_exceeded(rows)))
        if names:
            # A few rows alone cannot show what is unusual.
            shown = pd.concat([rows, train]) if len(rows) < _FEW_ROWS else rows
            refuse_sentinels(shown, names, self._options.real)

    def _refuse_rescaled(self, rows: pd.DataFrame, *, is_new: bool = False) -> None:
        numbers = [name for name in self.problem.roles.features if name not in self.template.labels]
        if numbers and len(rows):
            ranges = Ranges.of(self.problem.frame[numbers], range(len(numbers)))
            ranges.refuse_rescaled(rows[numbers], is_new=is_new)


@contextmanager
def about(subject: str, *, silenced: Collection[str] = ()) -> Iterator[None]:
    """Say which of the two tables an error or a warning is about. Some topics may be `silenced`."""
    try:
        with collect_warnings() as warnings:
            yield
    except ValueError as error:
        raise ValueError(f"In {subject}: {error}") from error
    for topic, message in warnings.items():
        if topic not in silenced:
            warn(f"In {subject}: {message}")


def _template(problem: Problem) -> Template:
    train, roles = problem.frame, problem.roles
    positions = train.columns.get_indexer(roles.context).tolist()
    binned = train.columns[list(bin_counts(train, positions, roles.bins))].tolist()
    needed = dict.fromkeys(roles.features, FEATURE)
    needed |= {name: "context" if name in roles.context else "covariate" for name in roles.carried}
    return Template.of(train, "training", needed, binned)


def _telling_features(template: Template, rows: pd.DataFrame) -> list[str]:
    """The features of which the new rows have a value that training can make something of.

    Filling in the others would give answers of which the validated accuracy says nothing.
    """
    features = [name for name, role in template.roles.items() if role == FEATURE]
    lacking = {name for name, is_empty in rows[features].isna().all().items() if is_empty}
    for name, strangers in template.strangers(rows).items():
        warn_of_letter_case(pd.concat([template.labels[name], strangers]))
        if template.roles[name] == FEATURE and len(strangers) == rows[name].nunique():
            lacking.add(name)
        elif template.roles[name] != "context":
            warn(f"Column {name!r} holds {listed(strangers)}, which training did not have.")
    names = listed([name for name in features if name in lacking])
    if len(lacking) == len(features):
        raise ValueError(f"No feature has a value that training knows: look at {names}.")
    if lacking:
        warn(
            f"Column {names} has no value, or none that training had, so the model is trained and "
            "validated without it."
        )
    return [name for name in features if name not in lacking]


def _classes(problem: Problem) -> np.ndarray:
    """The classes, with fractions as numbers again, as the training table has them."""
    classes = np.asarray(problem.classes)
    is_fractional = classes.dtype.kind == "U" and problem.frame[problem.roles.target].dtype == float
    return classes.astype(float) if is_fractional else classes


def _predictions(problem: Problem, answers: Answers, header: Sequence[str]) -> pd.DataFrame:
    predicted, *probabilities = _answer_names(problem, header)
    table = pd.DataFrame(answers.scores, columns=probabilities)
    table.insert(0, predicted, _classes(problem)[answers.predicted])
    return table


def _answer_names(problem: Problem, header: Sequence[str]) -> list[str]:
    """The names of the answers' columns, all with one number if the new table has any of them."""
    usual = ["predicted", *(f"probability_{label}" for label in np.asarray(problem.classes))]
    taken = set(map(folded, header))
    if not (clashing := [name for name in usual if folded(name) in taken]):
        return usual
    numbered = ([f"{name}_{number}" for name in usual] for number in count(2))
    names = next(each for each in numbered if taken.isdisjoint(map(folded, each)))
    warn(f"Column {listed(clashing)} is there already, so the classes are put in {names[0]!r}.")
    return names


def _notes(
    plan: MethodPlan, decisions: pd.DataFrame, statements: list[str], header: Sequence[str]
) -> list[str]:
    """What qualifies the answers. `statements` are what the pipeline disclosed as it gave them."""
    notes = [*plan.measure.notes]
    if plan.problem.dependence is not None:
        notes.append(plan.problem.dependence.note)
    for statement in statements:
        effect = ", so a row's answer depends on the other rows of the new table"
        notes.append(f"The model {statement}{effect * (statement != ASSUMES_MIX)}.")
    if plan.auto is None and not plan.strategies:
        if not any(map(columns_read, plan.classifiers.values())):
            notes.append(
                "The context is not used: give strategy='normalize' (--strategy normalize), or "
                "use auto."
            )
    elif plan.auto is not None and decisions["validated"].any():
        notes.append(
            f"auto chose by {words.short_name(plan.measure)} on the same folds that gave its "
            "accuracy, which may therefore be a little high."
        )
    share = np.bincount(plan.problem.strata).max() / len(plan.problem.y)
    notes.append(f"Always answering the commonest class is right on {share:.1%} of training rows.")
    if folded(plan.roles.target) in map(folded, header):
        notes.append(f"The new table's own {plan.roles.target!r} is kept, and was not used.")
    return notes
