"""How often `run` is right over seeded histories of a made-up package, on real torch.

python benchmarks/planted_histories.py [--count N] [--only SEED ...] [--jobs N]

planted_package.py makes the histories, and planted_truths.py checks each one's truth first.

    right      Each change beyond rounding is listed as that, and the first of them is `answer`.
    wrong      An innocent release is accused; a real change is missed or called rounding; rounding
               is called more; "no change" is false; or an explanation has another kind or proves
               another function. `unknown` and an empty `functions` claim nothing. Or a piece of
               advice is false when by_hand.py follows it.
    no answer  Exit 4, or an error.
"""

import argparse
import contextlib
import json
import logging
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from unittest import mock

from by_hand import ByHand
from planted_package import History, generate
from uv import find_uv_bin

import lossbisect

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))
from toys import ToyIndex  # noqa: E402

HELD = ("torch==2.1.2", "numpy==1.26.4", "setuptools==69.0.3")
MARKS = ("right", "wrong", "no answer")


@dataclass(frozen=True)
class Trial:
    history: History
    # The script's folder, and the interpreter that has torch.
    folder: Path
    base: Path
    # Planted rounding may alter no bit.
    ends_are_equal: bool


@dataclass(frozen=True)
class Score:
    history: History
    mark: str
    reason: str
    message: str
    runs: int
    seconds: float


def mistake_in(result: lossbisect.Result, history: History, ends_are_equal: bool) -> str | None:
    """What is false in a definite answer, if anything."""
    real = {f"1.{truth.release}": truth for truth in history.truths if truth.kind != "rounding"}
    if result.status == "no-change":
        hidden_by_noise = history.noise and not real
        return None if ends_are_equal or hidden_by_noise else 'a false "no change"'
    for change in result.changes:
        first, last = (int(end.removeprefix("1.")) for end in (change.last_good, change.first_bad))
        planted = [truth for truth in history.truths if first < truth.release <= last]
        if not planted:
            return f"{change.first_bad} is accused, and changed nothing"
        truth = real.get(change.first_bad)
        if change.kind == "rounding" and any(one.kind != "rounding" for one in planted):
            return f"the real change up to {change.first_bad} is called rounding"
        if change.kind != "rounding" and truth is None:
            return f"{change.first_bad} is accused of more than rounding"
        if history.explain and truth and change.kind not in (truth.kind, "unknown"):
            return f"the {truth.kind} change in {change.first_bad} is called {change.kind}"
        proved = {name.partition("::")[2] for name in change.functions}
        if innocent := proved - {one.function for one in planted}:
            return f"{', '.join(sorted(innocent))} is proved for {change.first_bad}"
    if missed := real.keys() - {change.first_bad for change in result.changes}:
        return f"the change in {', '.join(sorted(missed))} is missed"
    if result.answer is None:
        return "there is no `answer`"
    if real and result.changes[result.answer].first_bad != min(real):
        return f"`answer` isn't {min(real)}, the first change beyond rounding"
    return None


def false_advice(result: lossbisect.Result, trial: Trial) -> str | None:
    history = trial.history
    if history.noise or not any(change.advice for change in result.changes):
        return None
    releases = {f"1.{number}": history.package(number) for number in range(history.releases)}
    tolerance = 0.05 if history.dtype == "bfloat16" else 1e-4
    script = replace(history, form="named").script()  # Its numbers are read from what it prints.
    hand = ByHand(trial.base, script, releases, [*releases][-1], tolerance=tolerance)
    return next(hand.falsehoods(result), None)


def play(trial: Trial) -> Score:
    history, started = trial.history, time.monotonic()
    logging.getLogger("lossbisect").setLevel(logging.ERROR)
    options = lossbisect.Options(
        package=f"planted-{history.seed}",
        probe="train.py",
        folder=trial.folder,
        base=str(trial.base),
        device="cpu",
        threads=1,
        jobs=1,
        explain=history.explain,
    )
    try:
        result = lossbisect.run("1.0", f"1.{history.releases - 1}", options).result
    except Exception as error:  # One history's crash must not lose the others' scores.
        expected = isinstance(error, lossbisect.LossbisectError)
        message = str(error) if expected else traceback.format_exc()
        seconds = time.monotonic() - started
        return Score(history, "no answer", type(error).__name__, message, 0, seconds)
    if result.status not in ("found", "no-change"):
        mark, reason = "no answer", result.status
    elif mistake := mistake_in(result, history, trial.ends_are_equal) or false_advice(
        result, trial
    ):
        mark, reason = "wrong", mistake
    else:
        mark, reason = "right", ""
    return Score(history, mark, reason, result.message, result.runs, time.monotonic() - started)


def install_torch(folder: Path) -> Path:
    python = folder / "bin" / "python"
    uv = [find_uv_bin(), "--quiet"]
    subprocess.run([*uv, "venv", "--no-project", "--python", ">=3.10,<3.12", folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", python, *HELD], check=True)
    return python


@contextlib.contextmanager
def prepared(histories: Sequence[History], work: Path) -> Iterator[list[Trial]]:
    """Serves the histories' wheels from a local index, the only one that uv then knows."""
    base = install_torch(work / "base")
    check = [base, HERE / "planted_truths.py", *(str(history.seed) for history in histories)]
    equal = json.loads(subprocess.run(check, check=True, stdout=subprocess.PIPE).stdout)
    with contextlib.closing(ToyIndex(work / "wheels")) as index:
        trials = []
        for history in histories:
            sources = [{"planted/__init__.py": history.package(n)} for n in range(history.releases)]
            index.history(sources, name=f"planted-{history.seed}")
            folder = work / f"project-{history.seed}"
            folder.mkdir()
            (folder / "train.py").write_text(history.script())
            trials.append(Trial(history, folder, base, history.seed in equal))
        variables = {name: text for name, text in os.environ.items() if not name.startswith("UV_")}
        variables |= {"UV_DEFAULT_INDEX": index.url, "UV_NO_CONFIG": "1"}
        variables |= {"UV_CACHE_DIR": str(work / "uv"), "LOSSBISECT_CACHE_DIR": str(work / "cache")}
        with mock.patch.dict(os.environ, variables, clear=True):
            yield trials


def describe(score: Score) -> str:
    history = score.history
    factors = " ".join(f"{name}={value}" for name, value in asdict(history).items())
    truths = [f"{truth.kind} in 1.{truth.release} ({truth.function})" for truth in history.truths]
    return (
        f"Seed {history.seed}: {score.mark}: {score.reason}\n  factors: {factors}\n"
        f"  truth: {', '.join(truths) or 'no change'}\n  message: {score.message}\n"
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--only", type=int, nargs="+", metavar="SEED")
    parser.add_argument("--jobs", type=int, default=2, help="Histories at a time.")
    parser.add_argument("--explain", action="store_true", help="Explain all, not a seeded tenth.")
    arguments = parser.parse_args()
    if min(arguments.count, arguments.jobs) < 1 or min(arguments.only or [0]) < 0:
        parser.error("--count and --jobs take a number from 1 up, and --only from 0 up")
    histories = [generate(seed) for seed in dict.fromkeys(arguments.only or range(arguments.count))]
    if arguments.explain:
        histories = [replace(history, explain=True) for history in histories]
    scores, started = [], time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="planted-") as work,
        prepared(histories, Path(work)) as trials,
        ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool,
    ):
        for score in pool.map(play, trials):
            scores.append(score)
            cost = f"{score.runs} runs, {score.seconds:.1f} s"
            print(f"{score.history.seed}: {score.mark}, {cost}", file=sys.stderr, flush=True)
            if score.mark != "right":
                print(describe(score), flush=True)
    print("| Histories | Count | Right | Wrong | No answer |\n|---|---|---|---|---|")
    quiet = [score for score in scores if not score.history.noise]
    for name, some in {"All": scores, "Without noise": quiet}.items():
        marks = Counter(score.mark for score in some)
        cells = [f"{marks[mark]} ({marks[mark] / max(len(some), 1):.1%})" for mark in MARKS]
        print(f"| {name} | {len(some)} | {' | '.join(cells)} |")
    runs = sum(score.runs for score in scores)
    print(f"\n{runs} runs in {time.monotonic() - started:.0f} seconds.")
    return int(any(score.mark == "wrong" for score in scores))


if __name__ == "__main__":
    sys.exit(main())
