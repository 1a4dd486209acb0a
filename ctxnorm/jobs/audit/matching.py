from ctxnorm.core.matching import corrected_features as matched
from ctxnorm.jobs.audit.study import BEFORE

__all__ = ["BEFORE", "matched"]
