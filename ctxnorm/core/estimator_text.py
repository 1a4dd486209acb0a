"""Estimators as a user gives them: as text such as ``sklearn.svm.SVC(C=10)``, or unseeded."""

import ast
import pkgutil
import re
from collections.abc import Callable, Mapping
from typing import Any

from sklearn.base import BaseEstimator, clone

from ctxnorm.core.messages import listed


def split_call(text: str) -> tuple[str, str]:
    """The name, and the arguments with their parentheses. A file's path may hold some too.

    >>> split_call("my (1).py:Clip(limit=2)"), split_call("nn")
    (('my (1).py:Clip', '(limit=2)'), ('nn', '()'))
    """
    match = re.fullmatch(r"(?s)(.*?\.py:\w*|[^(]*)(.*)", text.strip())
    assert match is not None
    return match[1].strip(), match[2] or "()"


def construct(kind: Callable[..., Any], text: str, what: str) -> Any:
    """Call a class with the arguments in the text, which are literals and are never run."""
    try:
        call = ast.parse(f"f{split_call(text)[1]}", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise SyntaxError("text follows the arguments")
        keywords = {str(word.arg): _literal(word.value) for word in call.keywords}
        return kind(*map(_literal, call.args), **keywords)
    except (SyntaxError, TypeError, ValueError) as error:
        reason = error if isinstance(error, TypeError) else "write them as in SVC(C=10, kernel=rbf)"
        raise ValueError(f"The arguments of the {what} {text!r} are wrong: {reason}.") from None


def estimator_from_text(text: str, what: str, short_names: Mapping[str, Any], example: str) -> Any:
    """An estimator by its short name or import path."""
    name, _ = split_call(text)
    try:
        kind = short_names.get(name.casefold()) or pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError):
        raise ValueError(
            f"The {what} {text!r} is neither one of {listed(short_names, limit=20)} nor an "
            f"import path that can be loaded, such as {example!r}."
        ) from None
    is_estimator = isinstance(kind, type) and issubclass(kind, BaseEstimator)
    if not (is_estimator or kind in short_names.values()):
        raise ValueError(f"The {what} {text!r} is not a scikit-learn {what}.")
    return construct(kind, text, what)


def open_seeds(estimator: BaseEstimator) -> list[str]:
    """The estimator's random_state parameters that the user left open."""
    return [
        name
        for name, value in estimator.get_params().items()
        if name.split("__")[-1] == "random_state" and value is None
    ]


def seeded(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    return clone(estimator).set_params(**dict.fromkeys(open_seeds(estimator), seed))


def scoring_by_class(estimator: BaseEstimator) -> BaseEstimator:
    """With each SVM in it giving a decision value for each class, which changes no prediction.

    With "ovo" it gives one for each pair, and of three classes there are three pairs.
    """
    pairwise = [
        name
        for name, value in estimator.get_params().items()
        if name.split("__")[-1] == "decision_function_shape" and value == "ovo"
    ]
    return clone(estimator).set_params(**dict.fromkeys(pairwise, "ovr")) if pairwise else estimator


def _literal(node: ast.expr) -> Any:
    # A bare word is text, since a shell eats the quotes around it.
    return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)
