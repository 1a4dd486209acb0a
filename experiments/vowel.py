"""The paper's vowel experiment. Usage: python experiments/vowel.py [DIR]

Writes DIR/vowel, by default in results/. To vary the study, give `run` any argument of `ablate`,
such as classifier="sklearn.svm.SVC".
"""

import sys
from pathlib import Path

from ctxnorm.jobs.reproduce.paper import VOWEL
from ctxnorm.jobs.reproduce.result import reproduction

RESULTS = Path(__file__).resolve().parents[1] / "results"

if __name__ == "__main__":
    result = VOWEL.run(jobs=2)
    print(reproduction([(VOWEL, result)]))
    VOWEL.save(result, Path(sys.argv[1]) if len(sys.argv) > 1 else RESULTS)
