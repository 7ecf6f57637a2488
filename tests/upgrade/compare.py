"""Cuts random histories short under an old binary, and has both it and a new one carry on.

Their results, sink rows, calls and decisions must agree after every step.
"""

import argparse
import random
import shutil
import tempfile
import time
from pathlib import Path

from .histories import GATEWAY, History
from .premises import Layout, Premises, Step

# Each crash in mid-call adds an attempt to these.
ATTEMPTS = ("sys.calls", "decisions")


def live(binary: Path, folder: Path, history: History) -> Layout:
    """Plays the history up to its cut, which does not wait for calls to end."""
    folder.mkdir()
    (folder / f"{GATEWAY}.sql").write_text(history.rules)
    with Premises(binary, folder, history.layout([]), history.signal) as premises:
        for step in history.before:
            time.sleep(0.02)
            premises.take(step)
        premises.take({"stop": [GATEWAY]})
        return history.layout(sorted({request.key for request in premises.devices.requests} - {""}))


def interrupt(binary: Path, folder: Path, layout: Layout, start: Step, seed: int) -> None:
    """Kills the first starts on this folder at random moments. No device answers meanwhile."""
    trial = shutil.copytree(folder, folder.with_name("trial"), dirs_exist_ok=True)
    with Premises(binary, trial, layout) as premises:
        premises.take({"clock": start["clock"]})
        began = time.monotonic()
        premises.launch(GATEWAY).after("INFO ready")
        length = time.monotonic() - began
    shutil.rmtree(trial)
    chance = random.Random(seed)
    # In rising order, so that several can fall before the first start that gets through.
    for moment in sorted(chance.uniform(0, 1.1 * length) for _ in range(8)):
        with Premises(binary, folder, layout) as premises:
            premises.take({"clock": start["clock"]})
            premises.launch(GATEWAY)
            time.sleep(moment)


def judge(old: Path, new: Path, history: History, scratch: Path) -> str | None:
    """How the new binary differs from the old, if it does."""
    cut = scratch / "cut"
    layout = live(old, cut, history)
    difference = None
    # On a loaded machine the old one can seem to be at rest too soon, so it gets a slower run.
    for quiet in (0.15, 1.0):
        folders = [shutil.copytree(cut, scratch / f"{age}-{quiet}") for age in ("old", "new")]
        with Premises(old, folders[0], layout) as premises:
            steps = premises.record(history.after, quiet)
        if history.is_repeatable:
            interrupt(new, folders[1], layout, steps[0], history.seed)
        with Premises(new, folders[1], layout) as premises:
            found = premises.check(steps, ATTEMPTS if history.is_repeatable else ())
        if found is None:
            # A crash at a random moment may not do the same harm twice.
            return difference and f"only in the first of two runs, {difference}"
        difference = found
    return difference


def seeds(text: str) -> range:
    first, _, end = text.rpartition("..")
    return range(int(first or 0), int(end))


def main() -> None:
    parser = argparse.ArgumentParser("compare", description=__doc__)
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument("seeds", type=seeds, nargs="?", default="10", help="N, or FIRST..END")
    parser.add_argument(
        "--kill", action="store_true", help="kill the new binary during its first starts"
    )
    args = parser.parse_args()
    failures = 0
    for seed in args.seeds:
        scratch = Path(tempfile.mkdtemp(prefix=f"transom-upgrade-{seed}-"))
        history = History(seed, is_repeatable=args.kill)
        try:
            difference = judge(args.old.resolve(), args.new.resolve(), history, scratch)
        except (OSError, RuntimeError) as error:
            difference = str(error)
        cut = f"seed {seed}, SIG{history.signal} after {len(history.before)} steps"
        if difference is None:
            print(f"{cut}: the same", flush=True)
            shutil.rmtree(scratch)
        else:
            print(f"{cut}: {difference}\nThe rules, data and logs are in {scratch}", flush=True)
            failures += 1
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
