"""A fitted correction as a file of data: JSON that names only our own, listed kinds of object."""

import base64
import hashlib
import json
import os
from copy import copy
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

import ctxnorm
from ctxnorm.core.contexts import ContextEncoder
from ctxnorm.core.messages import quoted
from ctxnorm.core.ranges import Ranges
from ctxnorm.core.staging import staged
from ctxnorm.kernels.moments import Moments
from ctxnorm.migrations.strategies import upgrade_strategy
from ctxnorm.strategies.accumulator import KeptMoments, KeptRows
from ctxnorm.strategies.aligner import ContextualAligner, Covariance
from ctxnorm.strategies.harmonizer import ContextualHarmonizer
from ctxnorm.strategies.harmonizing.corrections import Corrections, Standard
from ctxnorm.strategies.harmonizing.covariates import AdditiveContext, Covariate
from ctxnorm.strategies.hooks import EstimateList
from ctxnorm.strategies.normalizer import FORMS, ContextualNormalizer
from ctxnorm.strategies.normalizing import (
    mixed_model,
    mixture,
    quantiles,
    scales,
    shrinkage,
    support,
)
from ctxnorm.strategies.normalizing.baseline import is_label

__all__ = ["load_model", "save_model"]

FORMAT = "ctxnorm model"
FORMAT_VERSION = 2
Model = ContextualAligner | ContextualHarmonizer | ContextualNormalizer
_MODELS = (ContextualAligner, ContextualHarmonizer, ContextualNormalizer)
# All that a file can make. These names, and the attributes of these classes, are the format.
_KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(*_MODELS, *FORMS.values(), ContextEncoder, Moments, EstimateList, support.Support),
        *(Corrections, Standard, Covariate, scales.Scales, scales.Pool, scales.ScalesInPlace),
        *(shrinkage.FixedPrior, shrinkage.EmpiricalPrior, shrinkage.Efficiency, Covariance),
        *(
            quantiles.Curves,
            quantiles.Ranks,
            mixture.Logarithms,
            mixture.Offsets,
            mixed_model.Effects,
            KeptMoments,
            AdditiveContext,
            Ranges,
        ),
    )
}
_ARRAY_KINDS = "biufMm"


def save_model(model: Model, path: str | os.PathLike[str]) -> Path:
    """Write a fitted aligner, harmonizer or normalizer to a file, whole or not at all.

    The file is versioned JSON, never code or a pickle. It holds the columns' roles, the settings
    and the statistics, but no baseline rows, and none of the rows that are kept for `update`.
    Where that needs them, a loaded model can update only contexts that are new to it.

    Parameters
    ----------
    model : ContextualAligner, ContextualHarmonizer or ContextualNormalizer
        A subclass, or a normalizer with a `regressor`, is refused, since it is not data.
    path : path

    Returns
    -------
    Path

    See Also
    --------
    load_model
    """
    content = model_bytes(model)
    with staged(Path(path)) as partial:
        partial.write_bytes(content)
    return Path(path)


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read a model file. Nothing in it is run.

    Parameters
    ----------
    path : path
        A file from `save_model`, or from the flag ``--save-model``.

    Returns
    -------
    ContextualAligner, ContextualHarmonizer or ContextualNormalizer
        Fitted, and giving the numbers of the one that was saved.

    Raises
    ------
    ValueError
        If the file is damaged, is no model file, or is of a newer version.
    """
    content = Path(path).read_bytes()
    try:
        record = json.loads(content)
        if record["format"] != FORMAT:
            raise ValueError
        if not (is_newer := record["version"] > FORMAT_VERSION):
            if record.pop("sha256") != _digest(record):
                raise ValueError
            if isinstance(model := _decoded(record["model"]), _MODELS):
                if record["version"] < FORMAT_VERSION:
                    upgrade_strategy(model)
                return model
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        is_newer = False
    if is_newer:
        raise ValueError(
            f"The model file {str(path)!r} has version {record['version']}, and this ctxnorm reads "
            f"up to version {FORMAT_VERSION}: upgrade it."
        )
    raise ValueError(f"{str(path)!r} is damaged, or is not a model file of ctxnorm.")


def check_storable(model: Any) -> None:
    """Refuse what no file can hold. The model need not be fitted yet."""
    if type(model) not in _MODELS:
        raise ValueError(
            "A model file holds a ContextualAligner, a ContextualHarmonizer or a "
            f"ContextualNormalizer as data, and {type(model).__name__} would need its code: save "
            "it with joblib instead."
        )
    if getattr(model, "regressor", None) is not None:
        raise ValueError(
            f"A model file cannot hold the regressor {model.regressor!r}, which is not plain data: "
            "use bins, or save the normalizer with joblib."
        )


def model_bytes(model: Any) -> bytes:
    """The content of a fitted model's file."""
    check_storable(model)
    check_is_fitted(model)
    if isinstance(model, ContextualNormalizer):
        model._check_chunks()
        if model.baseline is not None and not is_label(model.baseline):
            # The rows have done their work, and may be patients'.
            model = copy(model)
            model.baseline = pd.DataFrame()
    if isinstance(model._accumulator, KeptRows):
        model = copy(model)
        model._accumulator = None
    record = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "written_by": f"ctxnorm {ctxnorm.__version__}",
        "roles": column_roles(model),
        "model": _encoded(model, "model"),
    }
    return json.dumps(record | {"sha256": _digest(record)}).encode() + b"\n"


def column_roles(model: Any) -> dict[str, list[Any]]:
    """The fitted model's columns by role: by name, or by position if they had none."""
    names = list(getattr(model, "feature_names_in_", range(model.n_features_in_)))
    roles = {
        "context": model._encoder.positions,
        "covariates": [each.position for each in getattr(model, "_covariates", ())],
        "features": model._features,
    }
    roles["passthrough"] = sorted(set(range(len(names))).difference(*roles.values()))
    return {role: [names[at] for at in positions] for role, positions in roles.items()}


def _digest(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()


def _encoded(value: Any, place: str) -> Any:
    """Plain values stand for themselves. Anything else is an object with one key, its kind."""

    def each(values: Any) -> list[Any]:
        return [_encoded(item, place) for item in values]

    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if np.isfinite(value) else {"float": repr(value)}
    if type(value) is date:
        return {"date": value.isoformat()}
    if isinstance(value, pd.Timestamp) and value.tz is not None:
        return {"zoned time": [value.isoformat(), str(value.tz)]}
    if _KINDS.get(name := type(value).__name__) is type(value):
        if isinstance(value, tuple):
            return {name: each(value)}
        return {name: {key: _encoded(item, key.strip("_")) for key, item in vars(value).items()}}
    if type(value) in (list, range):
        return each(value)
    if type(value) is tuple:
        return {"tuple": each(value)}
    if type(value) is dict:
        return {"dict": [each(pair) for pair in value.items()]}
    if isinstance(value, pd.MultiIndex):
        return {"levels": each(map(value.get_level_values, range(value.nlevels)))}
    if isinstance(value, pd.Index):
        return {"index": each([np.asarray(value), value.name])}
    if isinstance(value, np.ndarray) and value.dtype.kind in _ARRAY_KINDS:
        little = value.astype(value.dtype.newbyteorder("<"))
        return {
            "array": [
                little.dtype.str,
                list(value.shape),
                base64.b64encode(little.tobytes()).decode(),
            ]
        }
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return {"objects": each(value.tolist())}
    if isinstance(value, pd.DataFrame) and value.empty:
        return {"no rows": None}
    subject = "a context's label" if place == "known" else quoted(place)
    raise ValueError(
        f"A model file cannot hold {subject}, which is a {type(value).__name__}: "
        "make it text or a number."
    )


def _decoded(stored: Any) -> Any:
    if isinstance(stored, list):
        return list(map(_decoded, stored))
    if not isinstance(stored, dict):
        return stored
    [(name, content)] = stored.items()
    if isinstance(content, dict):
        made = object.__new__(_KINDS[name])
        vars(made).update({key: _decoded(item) for key, item in content.items()})
        return made
    content = _decoded(content)
    match name:
        case "float":
            return float(content)
        case "date":
            return date.fromisoformat(content)
        case "zoned time":
            return pd.Timestamp(content[0]).tz_convert(content[1])
        case "tuple":
            return tuple(content)
        case "dict":
            return dict(content)
        case "levels":
            return pd.MultiIndex.from_arrays(content)
        case "index":
            return pd.Index(content[0], name=content[1])
        case "array" if np.dtype(content[0]).kind in _ARRAY_KINDS:
            return (
                np.frombuffer(base64.b64decode(content[2]), content[0]).reshape(content[1]).copy()
            )
        case "objects":
            return np.array(content, dtype=object)
        case "no rows":
            return pd.DataFrame()
    return tuple.__new__(_KINDS[name], content)
