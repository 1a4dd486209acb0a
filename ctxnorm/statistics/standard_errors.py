"""To be deleted once its last user imports from the module below."""

from ctxnorm.statistics.paired_tests import error_by_group

__all__ = ["error_by_group"]
