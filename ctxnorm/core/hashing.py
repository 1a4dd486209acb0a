from ctxnorm.core.rows import cell_hashes, row_hashes

__all__ = ["cell_hashes", "row_hashes"]
