"""The plain path, for when the compiled one cannot run. Nothing here imports Numba."""

from collections.abc import Callable
from typing import TypeVar

from ctxnorm.core.messages import warn

_Result = TypeVar("_Result")

# Why compiled code is no longer tried in this process.
_failure: str | None = None


class BadCodes(IndexError):
    """A caller's mistake, which the plain path might not notice."""


def compiled_or_plain(compiled: Callable[[], _Result], plain: Callable[[], _Result]) -> _Result:
    """What `compiled` gives, which must import its kernels itself, or else what `plain` gives."""
    global _failure
    failure = _failure
    if failure is None:
        try:
            return compiled()
        except (MemoryError, BadCodes):
            raise
        # Numba and LLVM raise errors of every class.
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0][:200]
            failure = f"{type(error).__name__}: {first_line}"
    # If this fails too, the input was at fault and the compiler keeps its credit.
    result = plain()
    warn(
        f"The compiled kernels cannot run ({failure}), so NumPy gives the same answers more "
        "slowly: try another version of Numba.",
        topic="compiler",
        is_repeat=_failure is not None,
    )
    _failure = failure
    return result
