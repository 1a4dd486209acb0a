"""The classifiers that the built-in pipelines end in."""

from typing import Any

from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from ctxnorm.classifiers.discriminant import Discriminant
from ctxnorm.classifiers.neighbors import NearestNeighborClassifier

LEARNERS: dict[str, Any] = {
    "lda": Discriminant(),
    "nn": NearestNeighborClassifier(),
    "qda": Discriminant(own_share=0.5),
    "svm": SVC(),
    "svm10": SVC(C=10),
    "logistic": LogisticRegression(max_iter=1000),
    "tree": DecisionTreeClassifier(max_depth=8, min_samples_leaf=5, random_state=0),
    "boosting": HistGradientBoostingClassifier(
        max_iter=50, learning_rate=0.2, early_stopping=False, random_state=0
    ),
}
