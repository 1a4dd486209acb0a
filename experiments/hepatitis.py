"""The paper's hepatitis experiment. Usage: python experiments/hepatitis.py [DIR]

Writes DIR/hepatitis (the paper's 10 splits) and DIR/hepatitis-long (200), by default in results/.
To vary the study, give `run` any argument of `ablate`, such as bins=3.
"""

import sys
from pathlib import Path

from ctxnorm.jobs.reproduce.paper import HEPATITIS, HEPATITIS_LONG
from ctxnorm.jobs.reproduce.result import reproduction

RESULTS = Path(__file__).resolve().parents[1] / "results"

if __name__ == "__main__":
    runs = [(study, study.run(jobs=2)) for study in (HEPATITIS, HEPATITIS_LONG)]
    print(reproduction(runs))
    for study, result in runs:
        study.save(result, Path(sys.argv[1]) if len(sys.argv) > 1 else RESULTS)
