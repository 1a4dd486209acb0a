"""The classifiers that the built-in pipelines end in."""

from typing import Any

from sklearn.svm import SVC

from ctxnorm.classifiers.discriminant import Discriminant
from ctxnorm.classifiers.neighbors import NearestNeighborClassifier

#: The first counts as the simplest.
LEARNERS: dict[str, Any] = {
    "lda": Discriminant(),
    "nn": NearestNeighborClassifier(),
    "qda": Discriminant(own_share=0.5),
    "svm": SVC(),
    "svm10": SVC(C=10),
}
