import numpy as np
import pandas as pd

from ctxnorm.statistics.copies import copy_codes


def test_copies_share_a_code_but_rows_that_are_equal_by_chance_do_not():
    random = np.random.default_rng(0)
    measured = pd.DataFrame(random.normal(size=(50, 3)))
    assert copy_codes(measured) is None
    assert copy_codes(pd.concat([measured, measured[:2]])).tolist() == [*range(50), 0, 1]
    assert copy_codes(pd.DataFrame(random.integers(2, size=(500, 4)))) is None
