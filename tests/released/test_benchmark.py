import numpy as np
import pandas as pd
import pytest
from ctxnorm.studies.benchmark import scoring
from ctxnorm.studies.benchmark.figure import benchmark_figure
from ctxnorm.studies.benchmark.tasks import CONTEXT, Task, load_tasks


def test_held_out_contexts_are_never_in_training():
    tasks = load_tasks({})
    assert [len(task.splits) for task in tasks] == [1, 15, 5, 5, 5, 5]
    for task in tasks:
        for train, test in task.splits:
            contexts = task.categories(train)
            assert np.isin(contexts[test], contexts[train]).any() != task.holds_out_contexts


def test_a_wrong_file_is_named(tmp_path):
    (tmp_path / "a.csv").write_text("site,disease\na,1\nb,0\n")
    with pytest.raises(ValueError, match="speaker"):
        load_tasks({"hillenbrand": tmp_path / "a.csv"})


def test_a_peer_is_scored_by_its_best_pipeline():
    site, y = np.repeat(np.arange(4), 8), np.tile([0, 0, 0, 1], 8)
    X = pd.DataFrame({"x": y + np.linspace(0, 0.1, 32), CONTEXT: site})
    task = Task("toy", X, y, [(np.arange(16), np.arange(16, 32))], True)

    def constant(train, y, tests):
        return {str(label): [np.full(len(test), label) for test in tests] for label in (1, 0)}

    table = scoring.run_benchmark([task], {"constant": constant, "failing": lambda *_: {}})
    whole = table.query("setting == 'whole'").set_index("method")
    assert whole.loc["constant", ["pipeline", "accuracy", "gain"]].tolist() == ["0", 0.75, -0.25]
    assert whole.loc["auto", "accuracy"] == 1
    assert "failing" not in whole.index
    assert len(benchmark_figure(table).legends[0].get_texts()) == 5
