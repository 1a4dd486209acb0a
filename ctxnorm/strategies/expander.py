"""Strategy 2: contextual expansion."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ctxnorm.classifiers.fitting import whole_or_unfitted
from ctxnorm.core.column_kinds import looks_continuous
from ctxnorm.core.columns import Columns, as_frame, as_list, columns_at, locate
from ctxnorm.core.contexts import Bins, ContextEncoder, continuous_values
from ctxnorm.core.messages import check_choice, listed
from ctxnorm.kernels.moments import grouped_moments
from ctxnorm.strategies.base import ContextualTransformer
from ctxnorm.strategies.hooks import refuse_withdrawn_hooks
from ctxnorm.strategies.normalizing.scales import Pool
from ctxnorm.strategies.routing import takes_context


class ContextualExpander(ContextualTransformer):
    """Turn the context into features: 0/1 for two values, one-hot for more, a number as itself.

    A category that was not in training is equally far from all that were: 0.5 for two values,
    zeros for more. A missing number stays missing; a missing category is an error. Rows never
    affect each other, and all other columns are left as they are.

    Parameters
    ----------
    context : str, int or list of these
        The columns to expand, each on its own, in their place.
    scale : bool
        Standardize continuous columns with the training rows, to stand beside normalized features.
    continuous : "auto", bool, or list of columns
        Which columns are numbers rather than categories. "auto" takes a numeric column of more
        than two values as continuous if `scale` is set, if it holds fractions, if nearly all its
        values differ, or if it has over 20 values of which some occur only once.
    unseen : {"global", "error"}
        Whether a new category gets the neutral code or an error.
    keep_context : bool
        Keep the original columns too, for a later step.
    joint : bool
        Instead, add a 0/1 column at the end of the table for each context as the other strategies
        see it: each combination of the columns' values. `scale` and `continuous` take no part.
    bins : int, dict or list, optional
        With `joint`, cut numeric columns into intervals. See `ContextualTransformer`.

    References
    ----------
    P. Turney, "Robust Classification with Context-Sensitive Features", IEA/AIE-93, 268-276.

    Examples
    --------
    >>> frame = pd.DataFrame({"sex": list("mfm"), "site": list("abc"), "x": [5, 6, 7]})
    >>> ContextualExpander(["sex", "site"]).fit_transform(frame)
       sex  site_a  site_b  site_c  x
    0  1.0     1.0     0.0     0.0  5
    1  0.0     0.0     1.0     0.0  6
    2  1.0     0.0     0.0     1.0  7
    """

    name = "expand"
    after = "weight"
    assumes_class_mix = False

    def __init__(
        self,
        context: Columns = None,
        *,
        scale: bool = False,
        continuous: bool | Columns = "auto",
        unseen: str = "global",
        keep_context: bool = False,
        joint: bool = False,
        bins: Bins = None,
    ) -> None:
        self.context = context
        self.scale = scale
        self.continuous = continuous
        self.unseen = unseen
        self.keep_context = keep_context
        self.joint = joint
        self.bins = bins

    @property
    def needs_known_contexts(self) -> bool:
        return self.joint or self.continuous is False or not as_list(self.continuous)

    @takes_context
    @whole_or_unfitted
    def fit(self, X: Any, y: Any = None, *, context: Any = None) -> Self:
        """Learn the categories, or the scale, of each context column."""
        refuse_withdrawn_hooks(type(self))
        if self._worker().overridden:
            raise TypeError(
                "The hooks act on features, which ContextualExpander leaves alone: subclass "
                "ContextualTransformer, and put the two in a pipeline."
            )
        check_choice("unseen", self.unseen, ("global", "error"))
        frame = as_frame(self, X, reset=True)
        positions = locate(frame, self._context_columns(), argument="context")
        self._joint_encoder: ContextEncoder | None = None
        if self.joint:
            self._joint_encoder = ContextEncoder(frame, positions, self.bins)
            self._joint_encoder.learn(frame)
        elif self.bins is not None:
            raise ValueError("bins needs joint=True: otherwise a number is expanded as itself.")
        self._expansions: dict[int, _Number | _Categories] = {
            position: _Number(frame, position, self.scale)
            if self._is_continuous(frame, position)
            else _Categories(frame, position, self.unseen)
            for position in ([] if self.joint else positions)
        }
        names = pd.Index(self._names(frame.columns), dtype=object, tupleize_cols=False)
        if names.has_duplicates:
            raise ValueError(
                f"Expanding would make a second column named {listed(names[names.duplicated()])}: "
                "rename the first."
            )
        return self

    @takes_context
    def transform(self, X: Any, *, context: Any = None) -> Any:
        """Expand the context columns. A DataFrame gives a DataFrame with the same index."""
        frame = self._checked(X)
        # Float64 codes would widen a float32 table in the next step.
        floats = {dtype for dtype in set(frame.dtypes.to_numpy()) if dtype.kind == "f"}
        code_type = np.float32 if floats == {np.dtype(np.float32)} else np.float64
        pieces, start = [], 0
        for position, expansion in sorted(self._expansions.items()):
            pieces.append(frame.iloc[:, start : position + self.keep_context])
            pieces.append(
                pd.DataFrame(expansion.columns(frame, code_type), index=frame.index, copy=False)
            )
            start = position + 1
        pieces.append(frame.iloc[:, start:])
        if (encoder := self._joint_encoder) is not None:
            one_hot = _codes(encoder, frame, self.unseen)[:, None] == np.arange(len(encoder))
            dropped = [] if self.keep_context else encoder.positions
            kept = columns_at(frame, np.delete(np.arange(frame.shape[1]), dropped).tolist())
            pieces = [kept, pd.DataFrame(one_hot.astype(code_type), index=frame.index)]
        return self._like(X, pd.concat(pieces, axis=1).set_axis(self._names(frame.columns), axis=1))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the output columns."""
        check_is_fitted(self)
        return np.array(self._names(self._input_names(input_features)), dtype=object)

    def _n_one_hot(self) -> int:
        """How many 0/1 columns it makes, if they all stand for one column of categories."""
        counts = [len(each.suffixes) for each in self._expansions.values()]
        return counts[0] if len(counts) == 1 else 0

    def _one_hot_codes(self, frame: pd.DataFrame) -> np.ndarray:
        """Which of those columns holds each row's 1. That of a new category lies past them."""
        [expansion] = self._expansions.values()
        assert isinstance(expansion, _Categories)
        return _codes(expansion.encoder, frame, self.unseen)

    def _names(self, inputs: Any) -> list[Any]:
        names, encoder = inputs.tolist(), self._joint_encoder
        replaced = self._expansions if encoder is None else encoder.positions
        for position in sorted(replaced, reverse=True):
            name, own = inputs[position], []
            if (expansion := self._expansions.get(position)) is not None:
                single = f"{name}_expanded" if self.keep_context else name
                own = [f"{name}_{value}" for value in expansion.suffixes] or [single]
            names[position + self.keep_context : position + 1] = own
        if encoder is not None:
            title = ",".join(str(inputs[at]) for at in encoder.positions)
            names += [f"{title}={label}" for label in encoder.labels()]
        # scikit-learn refuses a table whose names are partly text.
        return list(map(str, names)) if any(isinstance(n, str) for n in names) else names

    def _is_continuous(self, frame: pd.DataFrame, position: int) -> bool:
        if isinstance(self.continuous, bool | np.bool_):
            return bool(self.continuous)
        if isinstance(self.continuous, str) and self.continuous == "auto":
            return looks_continuous(frame.iloc[:, position], assume=self.scale)
        return position in locate(frame, self.continuous, argument="continuous")


class _Number:
    suffixes = ()

    def __init__(self, frame: pd.DataFrame, position: int, scale: bool) -> None:
        self.position = position
        values = continuous_values(frame, position)
        everyone = np.zeros(len(frame), dtype=np.intp)
        self.scales = Pool(grouped_moments(values, everyone, 1)).overall if scale else None

    def columns(self, frame: pd.DataFrame, code_type: type) -> np.ndarray:
        values = continuous_values(frame, self.position)
        if self.scales is None:
            return values.copy()
        return self.scales.apply(values, np.zeros(len(frame), dtype=np.intp))


class _Categories:
    def __init__(self, frame: pd.DataFrame, position: int, unseen: str) -> None:
        self.unseen = unseen
        self.encoder = ContextEncoder(frame, [position])
        self.encoder.learn(frame)
        self.suffixes = tuple(self.encoder.known) if len(self.encoder) > 2 else ()

    def columns(self, frame: pd.DataFrame, code_type: type) -> np.ndarray:
        codes = _codes(self.encoder, frame, self.unseen)
        if self.suffixes:
            return (codes[:, None] == np.arange(len(self.encoder))).astype(code_type)
        return np.where(codes < len(self.encoder), codes, 0.5).astype(code_type)[:, None]


def _codes(encoder: ContextEncoder, frame: pd.DataFrame, unseen: str) -> np.ndarray:
    codes, new = encoder.encode(frame)
    if len(new) and unseen == "error":
        raise ValueError(
            f"Context {listed(encoder.names)} holds {listed(encoder.labels(new))}, which training "
            "did not have. Choose unseen='global' (a neutral code) or unseen='error'."
        )
    return codes
