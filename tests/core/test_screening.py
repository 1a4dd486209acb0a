import numpy as np
import pandas as pd
import pytest

from ctxnorm.core import cautions
from ctxnorm.core.roles import define_problem
from ctxnorm.core.screening import possible_copies, possible_row_ids
from ctxnorm.engine.options import Options


@pytest.mark.parametrize("n_rows", [40, 700])
def test_screens_keep_every_suspect_and_no_noise(n_rows):
    rng = np.random.default_rng(0)
    y, gaps = rng.integers(3, size=n_rows), np.where(rng.random(n_rows) < 0.2, np.nan, 0)
    copies = {"same": y + gaps, "coarser": y > 0, "finer": 2 * y + rng.integers(2, size=n_rows)}
    ids = {"id": rng.permutation(n_rows), "long": 2**60 + np.arange(n_rows)}
    noise = {"counts": rng.integers(3, size=n_rows) + gaps, "size": rng.normal(size=n_rows)}
    frame = pd.DataFrame({**copies, **ids, **noise, "site": 0, "y": y})
    problem = define_problem(frame, Options(target="y", context="site"))
    assert all(cautions._gives_away(frame[name], y) for name in copies)
    assert possible_copies(problem) == [*copies, "long"]
    assert possible_row_ids(frame, problem.roles.features) == list(ids)

    numeric = Options(target="size", context="site", task="regress")
    problem = define_problem(frame.assign(inches=1e6 - frame["size"] / 2.54), numeric)
    assert possible_copies(problem) == ["long", "inches"]
