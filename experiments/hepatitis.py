"""The paper's hepatitis experiment. Usage: python experiments/hepatitis.py [DIR]

Writes DIR/hepatitis (the paper's 10 splits) and DIR/hepatitis-long (200), by default in results/.
To vary the study, give `run` any argument of `ablate`, such as bins=3.
"""

import sys
from pathlib import Path

from ctxnorm.jobs.reproduce.paper import HEPATITIS, HEPATITIS_LONG

RESULTS = Path(__file__).resolve().parents[1] / "results"

if __name__ == "__main__":
    for study in (HEPATITIS, HEPATITIS_LONG):
        result = study.run(jobs=2)
        print(study.describe(result), end="\n\n")
        study.save(result, Path(sys.argv[1]) if len(sys.argv) > 1 else RESULTS)
