"""The former home of the text tables."""

from ctxnorm.report.outline import TextColumn as Column
from ctxnorm.report.outline import TextTable

__all__ = ["Column", "TextTable"]
