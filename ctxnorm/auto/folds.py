"""Splitting the training rows as they will be used: by new contexts, or within known ones."""

from typing import NamedTuple

import numpy as np

from ctxnorm.auto import constants
from ctxnorm.statistics.splitters import deal, with_fewer_classes


class CodedRows(NamedTuple):
    """Features without gaps, and each row's context, class and group as codes."""

    X: np.ndarray
    contexts: np.ndarray
    classes: np.ndarray
    groups: np.ndarray
    #: Each row's position in the user's table.
    origins: np.ndarray

    def take(self, positions: np.ndarray) -> "CodedRows":
        return CodedRows(*(part[positions] for part in self))

    def renumbered(self) -> "CodedRows":
        """With context codes that leave no gaps."""
        return self._replace(contexts=compact(self.contexts))


class Fold(NamedTuple):
    train: CodedRows
    #: The codes of new contexts follow the training rows', with other ones in every copy.
    test: CodedRows
    #: For each test row: 0 in a whole context, or the number of its copy with classes removed.
    copies: np.ndarray
    #: For each test row: from how many rows its context is learned.
    context_rows: np.ndarray


def validation_sample(rows: CodedRows, random: np.random.RandomState) -> CodedRows:
    """A bounded number of rows: fewer contexts first, and then fewer rows of each."""
    if len(rows.X) <= (most := constants.MOST_VALIDATED_ROWS):
        return rows
    sizes = np.bincount(rows.contexts)
    order = random.permutation(len(sizes))
    count = int(np.searchsorted(np.cumsum(sizes[order]), most))
    is_kept = np.isin(rows.contexts, order[: max(count, constants.FEWEST_SAMPLED_CONTEXTS)])
    return rows.take(np.sort(random.permutation(np.flatnonzero(is_kept))[:most])).renumbered()


def folds_of_new_contexts(
    rows: CodedRows, random: np.random.RandomState, *, skew: bool
) -> list[Fold]:
    """Whole contexts are held out, and each is its rows' group."""
    n_contexts = rows.contexts.max() + 1
    if n_contexts < 2:
        return []
    is_few = n_contexts <= constants.MOST_CONTEXTS_TO_LEAVE_OUT_SINGLY
    n_folds = n_contexts if is_few else constants.FOLDS
    rows = rows._replace(groups=rows.contexts)
    assigned, folds = _assigned(rows, n_folds, random), []
    for number in range(n_folds):
        train, held = rows.take(assigned != number).renumbered(), rows.take(assigned == number)
        kept = [np.arange(len(held.X))]
        for share in constants.KEPT_SHARES if skew else ():
            kept.append(with_fewer_classes(held.contexts, held.classes, share, random))
        copies = np.repeat(np.arange(len(kept)), [len(each) for each in kept])
        test = held.take(np.concatenate(kept))
        codes = train.contexts.max() + 1 + compact(copies * n_contexts + test.contexts)
        folds.append(Fold(train, test._replace(contexts=codes), copies, np.bincount(codes)[codes]))
    return folds


def folds_of_known_contexts(rows: CodedRows, random: np.random.RandomState) -> list[Fold]:
    """Groups are held out. A test row counts only if its context is among the training rows."""
    assigned, folds = _assigned(rows, constants.FOLDS, random), []
    for number in range(constants.FOLDS):
        train = rows.take(assigned != number)
        present, sizes = np.unique(train.contexts, return_counts=True)
        test = rows.take((assigned == number) & np.isin(rows.contexts, present))
        if len(codes := np.searchsorted(present, test.contexts)):
            test = test._replace(contexts=codes)
            folds.append(Fold(train.renumbered(), test, np.zeros_like(codes), sizes[codes]))
    return folds


def compact(codes: np.ndarray) -> np.ndarray:
    return np.unique(codes, return_inverse=True)[1]


def _assigned(rows: CodedRows, n_folds: int, random: np.random.RandomState) -> np.ndarray:
    """Each row's fold. Groups are dealt out by their mean class, so folds hold similar mixes."""
    groups = compact(rows.groups)
    strata = (np.bincount(groups, rows.classes) / np.bincount(groups)).round()
    return deal(np.argsort(random.permutation(len(strata))), strata, n_folds)[groups]
