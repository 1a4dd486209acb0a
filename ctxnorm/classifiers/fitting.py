"""What a fit leaves behind: no half of a model, and the libraries' threads as they were."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, wraps
from typing import Any, TypeVar, cast

from threadpoolctl import ThreadpoolController

Method = TypeVar("Method", bound=Callable[..., Any])


def whole_or_unfitted(fit: Method) -> Method:
    """If the method raises, drop the attributes by which scikit-learn knows a fitted estimator."""

    @wraps(fit)
    def guarded(self: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return fit(self, *arguments, **keywords)
        except BaseException:
            for name in [name for name in vars(self) if name.endswith("_") and name[:2] != "__"]:
                delattr(self, name)
            raise

    return cast(Method, guarded)


def one_blas_thread() -> AbstractContextManager[None]:
    """BLAS rounds differently with another number of threads."""
    return _one_thread("blas")


@contextmanager
def _one_thread(library: str) -> Iterator[None]:
    # Only who finds several threads puts them back. Fits in threads of one process would
    # otherwise restore each other's limit, for good.
    found = [(pool, count) for pool in _pools(library) if (count := pool.num_threads or 1) > 1]
    try:
        for pool, _ in found:
            pool.set_num_threads(1)
        yield
    finally:
        for pool, count in found:
            pool.set_num_threads(count)


@cache
def _pools(library: str) -> list[Any]:
    # Finding the loaded libraries takes longer than a small fit.
    return list(ThreadpoolController().select(user_api=library).lib_controllers)
