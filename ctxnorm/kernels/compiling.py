"""The one way in which kernels are compiled.

Importing this module imports Numba. So import a module of kernels inside the function that has
found its job large enough, and call that through `fallback.compiled_or_plain`, with the NumPy
path that small jobs take.
"""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock

_Function = TypeVar("_Function", bound=Callable[..., Any])

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def compiled(function: _Function) -> _Function:
    """Compile on the first call, to code that releases the interpreter lock and divides as NumPy.

    The code is cached where Numba finds a folder to write to. The cache notices changes to the
    function's own file only, so keep a kernel and all that it calls in one file.
    """
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view. Numba compiles a kernel again for each mix of writable inputs."""
    view = array.view()
    view.flags.writeable = False
    return view
