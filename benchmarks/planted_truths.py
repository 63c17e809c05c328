"""Check planted histories by running their releases directly, without lossbisect. Needs torch.

python benchmarks/planted_truths.py SEED ...

Fails if a history's truth doesn't hold. Prints the seeds whose two ends give the same bits.
"""

import contextlib
import io
import json
import sys
from dataclasses import replace
from types import ModuleType

import torch
from planted_package import History, generate

Results = dict[str, list[float]]


def results_of(history: History, release: int) -> Results:
    """All that a run gives, by the values of `History.shows_in`."""
    losses: list[float] = []
    logged: list[float] = []
    package = sys.modules["planted"] = ModuleType("planted")
    exec(history.package(release), vars(package))
    probes = sys.modules["lossbisect_probes"] = ModuleType("lossbisect_probes")
    probes.log = lambda name, value: logged.append(value)
    names = {"__name__": "train", "losses": losses}
    script = history.script().replace("loss.backward()", "loss.backward(); losses += [loss.item()]")
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(script, names)
    lines = output.getvalue().splitlines()
    return {
        "loss": losses,
        "printed": [float(line.split()[1]) for line in lines if line.startswith("val_error")],
        "logged": logged,
        "weights": torch.cat([p.flatten() for p in names["model"].parameters()]).tolist(),
    }


def gap(one: Results, other: Results) -> float:
    return max(abs(a - b) for name in one for a, b in zip(one[name], other[name], strict=True))


def check(history: History) -> bool:
    """Whether the ends give the same bits. Raises `ValueError` for a truth that is none."""

    def require(holds: bool, claim: str) -> None:
        if not holds:
            raise ValueError(f"It isn't true that {claim}, in {history}")

    quiet = replace(history, noise=False, form="named")
    exact = replace(quiet, dtype="float64", refuses_float64=False, workers=0)
    runs = [results_of(quiet, release) for release in range(history.releases)]
    truths = {truth.release: truth for truth in history.truths}
    for release in range(1, history.releases):
        before, after, truth = runs[release - 1], runs[release], truths.get(release)
        if truth is None:
            require(before == after, f"1.{release} changes nothing")
            continue
        if truth.kind in ("rounding", "behaviour"):
            remains = gap(results_of(exact, release - 1), results_of(exact, release))
            require((remains < 1e-10) == (truth.kind == "rounding"), f"{truth} holds in float64")
        if truth.kind != "rounding":
            shows_in = history.shows_in if truth.function == history.site else "loss"
            require(before[shows_in] != after[shows_in], f"{truth} shows in {shows_in}")
            require(
                (before["loss"] == after["loss"]) == (shows_in != "loss"), "it shows only there"
            )
    return runs[0] == runs[-1]


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps([seed for seed in map(int, sys.argv[1:]) if check(generate(seed))]))
