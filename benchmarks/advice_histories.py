"""Whether the advice is true, over seeded histories in which faults come, move and go. No torch.

python benchmarks/advice_histories.py [--count N] [--only SEED ...]

Each history has releases after the user's, and some are yanked or crash. by_hand.py follows every
piece of advice. It exits 1 if any is false.
"""

import argparse
import contextlib
import logging
import os
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

from by_hand import ByHand

import lossbisect

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from toys import ToyIndex

PACKAGE = """
def reduce(errors):
    total = sum(errors) * {inner}
    return total / len(errors)

def loss(step, decay={decay}):
    assert {runs}, "this release is broken"
    value = reduce([1 / (step + n + 0.3) for n in range(4)]) * {outer}
    return value + decay + {trifle}
"""
# The first value of each is the good one. `inner` and `outer` can make up for each other.
CHOICES = {"inner": (1, 4, 0.5), "outer": (1, 0.25, 2), "decay": (0, 0.1), "trifle": (0, 1e-4)}
SCRIPT = """import planted
class Meter:
    def loss(self, value):
        return value
for step in range(1, 5):
    value = planted.loss(step)
    print(f"step {step} loss:", Meter().loss(value))
"""


def generate(seed: int) -> ByHand:
    chance, good = random.Random(seed), {name: values[0] for name, values in CHOICES.items()}
    count = chance.randint(4, 8)
    bad_end, state, releases = chance.randint(2, count - 1), good, {}
    for number in range(count):
        if number and chance.random() < 0.7:
            name = chance.choice(list(CHOICES))
            other = chance.choice([value for value in CHOICES[name] if value != state[name]])
            state = good if state != good and chance.random() < 0.3 else state | {name: other}
        runs = number <= bad_end or chance.random() < 0.85
        releases[f"1.{number}"] = PACKAGE.format(runs=runs, **state)
    yanked = [version for version in releases if chance.random() < 0.15]
    return ByHand(sys.executable, SCRIPT, releases, f"1.{bad_end}", yanked)


def play(seed: int, index: ToyIndex, folder: Path) -> tuple[lossbisect.Result, list[str]]:
    history, name = generate(seed), f"planted-{seed}"
    for version, text in history.releases.items():
        index.release(
            name, version, {"planted/__init__.py": text}, yanked=version in history.yanked
        )
    options = lossbisect.Options(package=name, probe="train.py", folder=folder, device="cpu")
    result = lossbisect.run("1.0", history.bad_end, options).result
    false = list(history.falsehoods(result))
    if result.main is not None and history.is_good(main := result.changes[result.main].first_bad):
        false.append(f"{main} is good, and is the main bad release")
    return result, false


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--only", type=int, nargs="+", metavar="SEED")
    arguments = parser.parse_args()
    logging.getLogger("lossbisect").setLevel(logging.ERROR)
    counts: Counter[str] = Counter()
    with contextlib.ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="planted-")))
        index = stack.enter_context(contextlib.closing(ToyIndex(work / "wheels")))
        variables = {name: text for name, text in os.environ.items() if not name.startswith("UV_")}
        variables |= {"UV_DEFAULT_INDEX": index.url, "UV_NO_CONFIG": "1"}
        variables |= {"UV_CACHE_DIR": str(work / "uv"), "LOSSBISECT_CACHE_DIR": str(work / "cache")}
        stack.enter_context(mock.patch.dict(os.environ, variables, clear=True))
        (work / "project").mkdir()
        (work / "project/train.py").write_text(SCRIPT)
        for seed in dict.fromkeys(arguments.only or range(arguments.count)):
            result, false = play(seed, index, work / "project")
            advice = [sentence for change in result.changes for sentence in change.advice]
            counts.update(
                histories=1, advised=bool(advice), sentences=len(advice), false=len(false)
            )
            shown = advice if false or arguments.only else ()
            lines = f"{seed}: {result.message}", *shown, *(f"FALSE: {one}" for one in false)
            print(*lines, sep="\n  ", flush=True)
    print(", ".join(f"{name}: {count}" for name, count in counts.items()))
    return int(counts["false"] > 0)


if __name__ == "__main__":
    sys.exit(main())
