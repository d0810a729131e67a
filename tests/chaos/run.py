"""Break a running fleet for some minutes, and check the guarantees. See docs/chaos.md."""

import argparse
import contextlib
import random
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from chaos import trial
from chaos.stage import Stage
from oarlock.sandbox.cluster import Cluster


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="at least one round of all faults is run (10)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the load and the faults (random)")
    parser.add_argument("--lease", type=float, default=3, help="in seconds (3)")
    parser.add_argument("--no-jobs", action="store_true", help="leave out the RQ handler and its faults")
    flags = parser.parse_args()

    directory = tempfile.mkdtemp(prefix="oarlock-chaos-")
    print(f"Seed {flags.seed}. The logs are in {directory}, and are kept if the run fails.", flush=True)
    with contextlib.ExitStack() as stack:
        stage = Stage(stack, stack.enter_context(Cluster()), directory, lease=flags.lease, jobs=not flags.no_jobs)
        verdict = trial.run(stage, seed=flags.seed, seconds=flags.minutes * 60, say=partial(print, flush=True))
    print(verdict)
    if verdict.violations:
        sys.exit(1)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
