"""`python -m tests.hunt FIRST END` judges the seeds from FIRST up to END, and exits with 1 if cvxreg fails any."""

import sys
import time
from collections import Counter

from tests.hunt import examine
from tests.hunt.verdict import NO_REFERENCE, PASSING

SLOW = 10.0

counts, first, end = Counter(), *map(int, sys.argv[1:3])
for seed in range(first, end):
    started = time.process_time()
    verdict, description = examine(seed)
    counts[verdict.kind] += 1
    if (took := time.process_time() - started) > SLOW or verdict.kind not in PASSING:
        print(
            f"{seed} ({took:.1f} s) {verdict.kind}: {' '.join(verdict.detail.split())[:200]} [{description}]",
            flush=True,
        )
print("; ".join(f"{count} {kind}" for kind, count in counts.most_common()))
sys.exit(not counts.keys() <= {*PASSING, NO_REFERENCE})
