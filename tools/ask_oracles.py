"""Holds the simulator to what torch itself knows of GPUs, over all of `op_db`.

    python tools/ask_oracles.py [--samples N] [ORACLE ...]

It fails on a disagreement that oracles/exceptions.py does not explain, and on an explanation that is needed no more.
"""

import argparse
import logging
import sys
import time
import warnings
from collections import defaultdict
from functools import partial

from oracles import autocast, composites, support
from oracles.claims import load_claims
from oracles.exceptions import EXCEPTIONS

ORACLES = {
    "autocast-cuda": partial(autocast.verdicts, "cuda"),
    "autocast-mps": partial(autocast.verdicts, "mps"),
    "dtypes-cuda": partial(support.dtypes, "cuda"),
    "dtypes-mps": partial(support.dtypes, "mps"),
    "kernels-mps": support.missing_on_mps,
    "errors-cuda": support.errors,
    "cpu-results": support.cpu_results,
    "composites": composites.verdicts,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1, help="how many of each entry to take")
    parser.add_argument("oracles", nargs="*", metavar="ORACLE", help=", ".join(ORACLES))
    options = parser.parse_args()
    if unknown := set(options.oracles) - ORACLES.keys():
        parser.error(f"there is no oracle called {unknown.pop()}")
    warnings.simplefilter("ignore")
    logging.disable()  # Fake tensors log each kernel that fails.
    claims, surprises = load_claims(), 0
    for name in (each for each in ORACLES if each in (options.oracles or ORACLES)):
        start, complaints = time.process_time(), defaultdict(list)
        verdicts = list(ORACLES[name](claims, options.samples))
        for entry, complaint in verdicts:
            complaints[entry] += [complaint] * (complaint is not None)
        explained = {entry for entries in EXCEPTIONS[name].values() for entry in entries.split()}
        wrong = {entry for entry, found in complaints.items() if found}
        for entry in sorted(wrong - explained):
            print(f"{name}: {entry}: {'; '.join(list(dict.fromkeys(complaints[entry]))[:4])}")
        # Fewer samples may miss the case, and some entries run on fake tensors only in a CUDA build.
        needless = (explained & complaints.keys()) - wrong if options.samples >= 8 else set()
        for entry in sorted(needless):
            print(f"{name}: {entry} agrees now, so take it out of the exceptions")
        surprises += len(wrong - explained) + len(needless)
        right = sum(complaint is None for _, complaint in verdicts)
        print(
            f"{name}: {right} of {len(verdicts)} cases agree, and {len(complaints) - len(wrong)} of {len(complaints)} "
            f"entries wholly ({time.process_time() - start:.0f} s)",
            flush=True,
        )
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main())
