"""The variants of an ablation, and the estimators that each is made of."""

from itertools import product

from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline

from ctxnorm.estimator_text import open_seeds, seeded
from ctxnorm.evaluation.judging.controls import AUTO, CONTROLS, MAJORITY, NONE, ContextShuffler
from ctxnorm.evaluation.setup.classifiers import choose_classifiers, columns_read, with_context
from ctxnorm.evaluation.setup.encoding import ColumnDropper, FeatureEncoder
from ctxnorm.evaluation.setup.options import Options
from ctxnorm.evaluation.setup.roles import Problem
from ctxnorm.evaluation.setup.strategy_order import WRAPPERS, choose_strategies
from ctxnorm.evaluation.setup.strategy_settings import strategy_estimators
from ctxnorm.messages import check_choice
from ctxnorm.strategies.imputer import NearestNeighborImputer
from ctxnorm.strategies.normalizer import ContextualNormalizer
from ctxnorm.strategies.weighter import ContextualWeighter

Path = tuple[str, ...]


class Grid:
    """Every on/off combination of the strategies, then the controls.

    A variant is a path of step names. The engine and `pipeline` build their steps here, so a
    row of the table and its pipeline cannot differ.
    """

    def __init__(self, problem: Problem, options: Options) -> None:
        self.roles = roles = problem.roles
        self.options = options
        chosen = choose_strategies(options.strategy)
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
        self.estimators |= {
            "step:encode": FeatureEncoder(roles.features, carried=roles.carried),
            "step:impute": NearestNeighborImputer(roles.carried),
            "control:scale": ContextualNormalizer(passthrough=roles.carried),
            "control:weight": ContextualWeighter(passthrough=roles.carried),
            "control:shuffle": ContextShuffler(roles.context, random_state=options.seed),
            "control:normalize": self.estimators["normalize"],
        }

    @property
    def tasks(self) -> list[str]:
        """What runs on every split."""
        return [*self.variants, *([] if self.auto is None else [AUTO])]

    def path(self, variant: str) -> Path:
        """The transforming steps of a variant, from the user's table on."""
        if variant == AUTO:
            return ("step:encode",)
        steps = [name for name in self.variants[variant] if name not in WRAPPERS]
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
        needs_context = variant == AUTO or any(name in WRAPPERS for name in self.variants[variant])
        kept = [*self.roles.context] if needs_context else []
        if variant != AUTO:
            kept += columns_read(self.classifiers[classifier])
        return [name for name in self.roles.carried if name not in kept]

    def classifier(self, variant: str, name: str, seed: int) -> BaseEstimator:
        """What classifies the features at the end of the variant's path, unfitted."""
        if variant == AUTO:
            return clone(self.auto)
        if variant == MAJORITY:
            return DummyClassifier(strategy="most_frequent")
        model = seeded(self.classifiers[name], seed)
        wrappers = [step for step in self.variants[variant] if step in WRAPPERS]
        for wrapper in wrappers:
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
