"""The classifiers that have a short name, in `--classifier` and in the pipelines of auto."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from ctxnorm.classifiers.cascade import CascadeCorrelationClassifier
from ctxnorm.classifiers.discriminant import Discriminant
from ctxnorm.classifiers.forest import Forest
from ctxnorm.classifiers.linear import LinearRegressionClassifier
from ctxnorm.classifiers.logistic import logistic
from ctxnorm.classifiers.neighbors import NearestNeighborClassifier

#: What makes each. Keywords override its settings, as in "svm(C=3)".
CLASSIFIERS: dict[str, Callable[..., Any]] = {
    "nn": NearestNeighborClassifier,
    "mlr": LinearRegressionClassifier,
    "cascade": CascadeCorrelationClassifier,
    "logistic": logistic,
    "lda": Discriminant,
    "qda": partial(Discriminant, own_share=0.5),
    "svm": SVC,
    "svm10": partial(SVC, C=10),
    "forest": Forest,
    "tree": partial(DecisionTreeClassifier, max_depth=8, min_samples_leaf=5, random_state=0),
    "boosting": partial(
        HistGradientBoostingClassifier,
        max_iter=50,
        learning_rate=0.2,
        early_stopping=False,
        random_state=0,
    ),
}
