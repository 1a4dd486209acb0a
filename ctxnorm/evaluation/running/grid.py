"""The variants of an ablation, and the estimators that each is made of."""

from itertools import product

from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.pipeline import Pipeline

from ctxnorm.classifiers.scores import gives_probabilities
from ctxnorm.estimator_text import open_seeds, seeded
from ctxnorm.evaluation.judging.context_alone import ContextMeans, ContextShares
from ctxnorm.evaluation.judging.controls import (
    AUTO,
    AUTO_BLIND,
    BLIND,
    CONTEXT_ALONE,
    CONTROLS,
    MAJORITY,
    NONE,
    SHUFFLED,
    ContextFlattener,
    ContextShuffler,
    is_control,
)
from ctxnorm.evaluation.running.twins import acts_alike, blinded, has_one_context, is_idle
from ctxnorm.evaluation.setup.classifiers import choose_classifiers, columns_read, with_context
from ctxnorm.evaluation.setup.encoding import ColumnDropper, FeatureEncoder
from ctxnorm.evaluation.setup.options import Options
from ctxnorm.evaluation.setup.roles import Problem, is_text
from ctxnorm.evaluation.setup.strategy_order import WRAPPERS, choose_strategies
from ctxnorm.evaluation.setup.strategy_settings import for_outcome, strategy_estimators
from ctxnorm.messages import check_choice
from ctxnorm.statistics.measures import RANKS
from ctxnorm.statistics.scorers import choose_measure
from ctxnorm.statistics.splitters import Split
from ctxnorm.strategies.adjuster import ContextualAdjuster
from ctxnorm.strategies.imputer import NearestNeighborImputer
from ctxnorm.strategies.normalizer import ContextualNormalizer
from ctxnorm.strategies.weighter import ContextualWeighter

Path = tuple[str, ...]
# With more cells than this, scores are kept only for a measure that needs them.
_MOST_SPARE_SCORES = 2_000_000
_BLIND_CONTROLS = ("control:scale", "control:weight")


class Grid:
    """Every on/off combination of the strategies, then the controls and the blind twins.

    A variant is a path of step names. The engine and `pipeline` build their steps here, so a
    row of the table and its pipeline cannot differ.
    """

    def __init__(self, problem: Problem, options: Options, splits: list[Split]) -> None:
        self.roles = roles = problem.roles
        self.options, self.classes = options, problem.classes
        self.measure = choose_measure(options.scoring, problem.y, problem.classes)
        chosen = choose_strategies(options.strategy, has_covariates=bool(roles.covariates))
        self.strategies, self.plugins = chosen.names, chosen.plugins
        given, self.auto = choose_classifiers(options)
        self.classifiers = {name: with_context(item, roles) for name, item in given.items()}
        if self.auto is not None:
            self.auto = clone(self.auto).set_params(
                random_state=options.seed,
                context=roles.context,
                bins=roles.bins,
                same_class_mix=options.same_class_mix or self.auto.same_class_mix,
                unseen=options.unseen or self.auto.unseen,
            )
        self._random = {name for name, item in self.classifiers.items() if open_seeds(item)}
        self.variants = _combinations(self.strategies) | CONTROLS
        self.estimators = strategy_estimators(problem, options, chosen)
        text = [name for name in roles.features if is_text(problem.frame[name])]
        self.estimators |= {
            "step:encode": FeatureEncoder(roles.features, carried=roles.carried, text=text),
            "step:impute": NearestNeighborImputer(roles.carried),
            "control:scale": ContextualNormalizer(passthrough=roles.carried),
            "control:weight": ContextualWeighter(passthrough=roles.carried, **for_outcome(problem)),
            "control:shuffle": ContextShuffler(roles.context, random_state=options.seed),
            "control:normalize": self.estimators["normalize"],
            "control:flatten": ContextFlattener(roles.contextual),
        }
        own = {name: self.estimators[name] for name in self.strategies}
        #: The strategies that need known contexts and meet none, and those that meet only one.
        self.idle = [name for name in own if is_idle(own[name], problem, splits)]
        self.constant = [name for name in own if has_one_context(own[name], problem)]
        #: By (classifier, variant), for each variant whose context could have helped.
        self.twins = self._add_twins(has_contexts=len(problem.contexts.categories) > 1)
        n_answers = sum(len(split.test) for split in splits) * len(self.variants) * len(given)
        self.keeps_scores = self.classes is not None and bool(
            self.measure.needs or n_answers * len(self.classes) <= _MOST_SPARE_SCORES
        )

    @property
    def judged(self) -> list[str]:
        """Each strategy alone, then together all that are not idle."""
        acting = [name for name in self.strategies if name not in self.idle]
        return list(dict.fromkeys([*self.strategies, *filter(None, ["+".join(acting)])]))

    def reads_context(self, classifier: str) -> bool:
        return not set(self.roles.contextual).isdisjoint(
            columns_read(self.classifiers[classifier], ["context"])
        )

    def is_blind(self, classifier: str, variant: str) -> bool:
        """Whether a row of the table makes no use of the context."""
        if classifier == AUTO and self.auto is not None:
            return variant == AUTO_BLIND
        if self.reads_context(classifier):
            return variant == MAJORITY or "control:flatten" in self.variants[variant]
        return variant == NONE or (is_control(variant) and variant not in (SHUFFLED, CONTEXT_ALONE))

    @property
    def tasks(self) -> list[str]:
        """What runs on every split."""
        return [*self.variants, *([] if self.auto is None else [AUTO])]

    def path(self, variant: str) -> Path:
        """The transforming steps of a variant, from the user's table on."""
        if variant == AUTO:
            return ("step:encode",)
        steps = [name for name in self.variants[variant] if name not in self._wrappers(variant)]
        return ("step:encode", "step:impute", *steps)

    def step(self, path: Path) -> BaseEstimator:
        """The last step of a path, unfitted."""
        step = clone(self.estimators[path[-1]])
        if path[-1] == "expand" and "normalize" in path:
            step.set_params(scale=True)
        return step

    def seeds(self, classifier: str) -> range:
        """One seed, or several for a classifier that draws random numbers."""
        count = self.options.classifier_seeds if classifier in self._random else 1
        return range(self.options.seed, self.options.seed + count)

    def dropped(self, variant: str, classifier: str) -> list[str]:
        """The columns that the variant's classifier must not see."""
        if variant in (AUTO, CONTEXT_ALONE):
            kept = self.roles.context if variant == AUTO else self.roles.carried
        else:
            wrappers = [self.estimators[name] for name in self._wrappers(variant)]
            kept = [
                name
                for each in (self.classifiers[classifier], *wrappers)
                for name in columns_read(each)
            ]
        return [name for name in self.roles.carried if name not in kept]

    def classifier(self, variant: str, name: str, seed: int) -> BaseEstimator:
        """What predicts from the features at the end of the variant's path, unfitted."""
        if variant == AUTO:
            return clone(self.auto)
        if variant in (MAJORITY, CONTEXT_ALONE):
            return self._featureless(variant)
        model = seeded(self.classifiers[name], seed)
        if self._lacks_scores(model):
            model = ContextualAdjuster(model, method="none")
        for wrapper in self._wrappers(variant):
            reads = not set(self.roles.context).isdisjoint(columns_read(model))
            model = clone(self.estimators[wrapper]).set_params(estimator=model, keep_context=reads)
        return model

    def pipeline(self, variant: str, classifier: str | None) -> Pipeline:
        classifier = next(iter(self.classifiers)) if classifier is None else classifier
        check_choice("variant", variant, self.tasks)
        if variant != AUTO:
            check_choice("classifier", classifier, list(self.classifiers))
        path = self.path(variant)
        steps = [
            (name.removeprefix("step:"), self.step(path[: at + 1])) for at, name in enumerate(path)
        ]
        model = self.classifier(variant, classifier, self.options.seed)
        dropper = ColumnDropper(self.dropped(variant, classifier))
        return Pipeline([*steps, ("drop_context", dropper), ("classify", model)])

    def _wrappers(self, variant: str) -> list[str]:
        return [name for name in self.variants[variant] if name.removeprefix("blind:") in WRAPPERS]

    def _featureless(self, variant: str) -> BaseEstimator:
        if self.classes is not None:
            alone = ContextShares(self.roles, self.measure, self.classes)
            return DummyClassifier() if variant == MAJORITY else alone
        guess = DummyRegressor(strategy="median" if self.measure.name == "mae" else "mean")
        return guess if variant == MAJORITY else ContextMeans(self.roles)

    def _lacks_scores(self, model: BaseEstimator) -> bool:
        """Whether the measure needs more than the model gives, so that it must be calibrated."""
        # The decision values of one context's classifier are on another scale than the next one's.
        ranks = hasattr(model, "decision_function") and "select" not in self.strategies
        is_served = gives_probabilities(model) or (self.measure.needs == RANKS and ranks)
        return self.measure.needs is not None and not is_served

    def _add_twins(self, *, has_contexts: bool) -> dict[tuple[str, str], str]:
        """A twin that equals a row of the table is that row."""
        blind_steps: dict[str, str] = {}
        for name in self.strategies:
            if (blind := blinded(self.estimators[name], self.roles.carried)) is not None:
                equal = (own for own in _BLIND_CONTROLS if acts_alike(blind, self.estimators[own]))
                blind_steps[name] = next(equal, f"blind:{name}")
                self.estimators.setdefault(blind_steps[name], blind)
        twins = {(AUTO, AUTO): AUTO_BLIND} if self.auto is not None and has_contexts else {}
        unable = {*self.idle, *self.constant}
        acting = [name for name in self.judged if not unable.issuperset(self.variants[name])]
        for classifier in self.classifiers:
            reads = self.reads_context(classifier)
            for variant in [NONE] * (reads and has_contexts) + acting:
                names = [name for name in self.variants[variant] if name in blind_steps]
                path = (*map(blind_steps.__getitem__, names), *["control:flatten"] * reads)
                label = "+".join([BLIND, *names, *["classifier"] * reads])
                twin = next((name for name, own in self.variants.items() if own == path), label)
                self.variants[twin], twins[classifier, variant] = path, twin
        return twins


def _combinations(names: list[str]) -> dict[str, Path]:
    # The paper's tables switch normalization slowest, then expansion, then weighting.
    paper = [name for name in ("normalize", "expand", "weight") if name in names]
    slowest_first = [name for name in reversed(names) if name not in paper] + paper
    variants = {}
    for switches in product([False, True], repeat=len(names)):
        is_on = dict(zip(slowest_first, switches, strict=True))
        path = tuple(name for name in names if is_on[name])
        variants["+".join(path) or NONE] = path
    return variants
