"""To be deleted once migrations/modules.py points at the module below."""

from ctxnorm.engine.controls import ContextMeans, ContextShares

__all__ = ["ContextMeans", "ContextShares"]
