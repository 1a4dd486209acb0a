import numpy as np
import pandas as pd

from ctxnorm.core.rows import content_order


def test_rows_are_ordered_by_their_first_column_and_later_ones_break_ties():
    random = np.random.default_rng(0)
    sites = pd.DataFrame({"site": random.choice(["b", "a", "c"], 60)})
    numbers, classes = random.integers(3, size=(60, 2)), random.integers(2, size=60)
    rows = list(zip(sites["site"], *numbers.T, classes, strict=True))
    assert [rows[at] for at in content_order(sites, None, numbers, classes)] == sorted(rows)
