"""The columns that a name stands for, as a user types it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable


def folded(name: object) -> str:
    return unicodedata.normalize("NFC", str(name)).strip().casefold()


def matching_names(typed: str, names: Collection[str]) -> list[str]:
    """By exact spelling; else in any letter case; else as a pattern with * and ?.

    An exact spelling means that column alone, since a table may have both 't' and 'T'.

    >>> matching_names("meta*", ["Meta_a", "u", "meta_b"]), matching_names("t", ["T", "t"])
    (['Meta_a', 'meta_b'], ['t'])
    """
    if typed in names:
        return [typed]
    wanted = folded(typed)
    # Unlike in fnmatch, brackets stand for themselves: they often hold a unit.
    pattern = re.compile(re.escape(wanted).replace(r"\*", ".*").replace(r"\?", "."), re.DOTALL)
    equal = [name for name in names if folded(name) == wanted]
    return equal or [name for name in names if pattern.fullmatch(folded(name))]


def all_matching_names(typed: Iterable[str], names: Collection[str]) -> dict[str, list[str]]:
    """`matching_names` of each, without a search of a wide table for each plain name."""
    alike = defaultdict(list)
    for name in names if (typed := list(typed)) else ():
        alike[folded(name)].append(name)
    return {
        each: matching_names(each, names if {"*", "?"} & set(each) else alike[folded(each)])
        for each in typed
    }
