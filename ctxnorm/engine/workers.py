"""To be deleted once its last user imports from the module below."""

from ctxnorm.core.workers import run_in_workers

__all__ = ["run_in_workers"]
