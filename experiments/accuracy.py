"""Keep what docs/accuracy.md shows of the accuracy suite's result folder.

Usage: python experiments/accuracy.py FOLDER
"""

import shutil
import sys
from pathlib import Path

import pandas as pd

OUT = Path(__file__).resolve().parents[1] / "results" / "accuracy"
BLIND = ["logistic", "LDA", "SVM", "SVM, C=10", "boosting"]
TEST_SET = ["table", "class_mix"]


def margins(scores: pd.DataFrame, tests: pd.DataFrame) -> pd.DataFrame:
    """On each test set: auto's gain over the context-blind method that does best there."""
    blind = scores[scores["method"].isin(BLIND)]
    best = blind.loc[blind.groupby(TEST_SET, sort=False)["score"].idxmax()]
    rivals = best[[*TEST_SET, "method", "score"]].rename(columns={"method": "against"})
    paired = tests.query("method == 'auto'")[
        [*TEST_SET, "against", "difference", "ci_low", "ci_high"]
    ]
    return rivals.merge(paired)


def main(folder: Path) -> None:
    scores, tests = (pd.read_csv(folder / f"{name}.csv") for name in ("scores", "tests"))
    OUT.mkdir(exist_ok=True)
    kept = scores[[*TEST_SET, "method", "score", "ci_low", "ci_high", "mean_of_contexts"]]
    kept.round(5).to_csv(OUT / "scores.csv", index=False)
    margins(scores, tests).round(5).to_csv(OUT / "margins.csv", index=False)
    for name in ("ranks.png", "gains.png"):
        shutil.copy(folder / name, OUT)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
