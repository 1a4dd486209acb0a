"""Plug-ins are found by the registry."""

from ctxnorm.strategies.registry import find_plugin, is_strategy_class

__all__ = ["find_plugin", "is_strategy_class"]
