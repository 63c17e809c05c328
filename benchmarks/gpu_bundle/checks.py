"""The checks. Each returns what it saw, or raises `Failed`."""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import distributions

from trial import Failed, Trial

from lossbisect import Outcome
from lossbisect.environments.cuda import mismatch
from lossbisect.runs.machine import visible_gpus

Check = Callable[[Trial], str]

PAIR = "--good 4.38.2 --bad 4.39.0 --no-advice"
# With a hash seed given, `repeat` tries no others.
TWICE = "repeat --times 2 --no-explain --env PYTHONHASHSEED=0"
GELU = "transformers/models/gemma/modeling_gemma.py::GemmaMLP.__init__"
MOST_RECORDING_COST = 0.15


def expect(holds: object, seen: str) -> str:
    if not holds:
        raise Failed(seen)
    return seen


def _gelu_is_blamed(outcome: Outcome) -> str:
    change = outcome.result.changes[outcome.result.answer or 0]
    names = ", ".join(function.rpartition("::")[2] for function in change.functions)
    seen = f"{change.first_bad}, {change.kind}, {names or 'no function'}"
    return expect(change.kind == "behaviour" and change.functions == (GELU,), seen)


def regression(trial: Trial) -> str:
    """transformers 4.39.0 changed Gemma's activation."""
    return _gelu_is_blamed(trial.call(f"run {PAIR} --threads 1 --probe train.py -- gemma", 0))


def bfloat16(trial: Trial) -> str:
    """The same change, where it is far smaller than rounding."""
    switches = "gemma --dtype bfloat16 --attention sdpa --checkpointing"
    return _gelu_is_blamed(trial.call(f"run {PAIR} --threads 1 --probe train.py -- {switches}", 0))


def rounding(trial: Trial) -> str:
    """The same release made fused attention Phi's default."""
    result = trial.call(f"run {PAIR} --threads 1 --no-explain --probe train.py -- phi", 0).result
    kinds = [change.kind for change in result.changes]
    return expect(kinds == ["rounding"], f"changes: {', '.join(kinds)}")


def noise(trial: Trial) -> str:
    """It left GPT-2 alone, and racing additions make every run differ."""
    outcome = trial.call(f"run {PAIR} --threads 2 --probe train.py -- gpt2 --racing", 3)
    plain = {repr(run.trace.series[0].values) for run in outcome.runs if run.trace}
    seen = f"{outcome.result.status}, among {len(plain)} different loss curves"
    return expect(len(plain) > 2 and not outcome.result.changes, seen)


def attention(trial: Trial) -> str:
    grid = "--vary attention=eager,sdpa --threads 1 --no-explain"
    outcome = trial.call(f"compare {grid} -- --model tiny", 0)
    lines = {line for run in outcome.runs for line in run.log.splitlines()}
    ran = sorted(line.removeprefix("attention: ") for line in lines if line[:11] == "attention: ")
    return expect(
        [one.split()[0] for one in ran] == ["eager", "sdpa"], f"{' and '.join(ran)} agree"
    )


def repeat(trial: Trial) -> str:
    result = trial.call("repeat --times 2 --threads 1 -- --model tiny", 0).result
    return result.message.partition(". ")[0]


def deterministic(trial: Trial) -> str:
    line = f"{TWICE} --threads 2 --probe racing.py"
    without = trial.call(line, 1).result.message.partition(". ")[0]
    expect(without == "Verdict: noisy", f"without the option, {without}")
    trial.call(f"{line} --deterministic", 0)
    return "noisy without the option, and bit for bit with it"


def memory(trial: Trial) -> str:
    """From 4.38, Llama made a causal mask for the longest possible context."""
    ends = "--good 4.37.2 --bad 4.38.2 --no-explain --threads 1"
    line = f"run {ends} --symptom memory --probe train.py -- llama --context 8192"
    result = trial.call(line, 0).result
    found = result.changes[0].first_bad, result.symptom
    return expect(found == ("4.38.2", "memory"), result.message.partition(" (95%")[0])


def isolation(trial: Trial) -> str:
    files = {trial.project / name: name for name in ("checkpoint.pt", "notes.txt")}
    for file, text in files.items():
        file.write_text(text)
    line = f"{TWICE} --threads 1 --probe clobber.py"
    way = trial.call(line, 0).result.system["isolation"]
    harmed = [text for file, text in files.items() if not file.exists() or file.read_text() != text]
    return expect(not harmed, f"{way}; files harmed: {', '.join(harmed) or 'none'}")


def recording(trial: Trial) -> str:
    """A recorded process and a plain one take turns, a step each."""
    times = trial.shared / "times"
    probe = f"--with torch --probe lockstep.py -- steps.py 20 '{sys.executable}' '{times}'"
    trial.call(f"{TWICE} --threads 1 --jobs 1 {probe}", 0, 1)
    pairs = [pair for line in times.read_text().splitlines() for pair in json.loads(line)]
    cost = statistics.median(recorded / plain - 1 for recorded, plain in pairs)
    step = 1000 * statistics.median(plain for _, plain in pairs)
    return expect(cost < MOST_RECORDING_COST, f"{cost:+.1%} on a step of {step:.0f} ms")


def _planted(trial: Trial, case: str, options: str, *codes: int) -> Outcome:
    ends = "--package planted --good 1.0 --bad 1.1 --with torch --threads 1"
    return trial.call(f"run {ends} {options} --probe machine.py -- {case}", *codes)


def devices(trial: Trial) -> str:
    """A script sees all its GPUs and can free its model, and this torch is known to suit them."""
    counting = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
    wanted = f"sees {int(subprocess.check_output(counting))} GPUs, model freed"
    log = _planted(trial, "devices", "--no-explain", 3).runs[0].log
    expect(wanted in log, log.strip()[-150:])
    versions = {one.name.lower().replace("_", "-"): one.version for one in distributions()}
    refusals = [found.reason for gpu in visible_gpus() if (found := mismatch(versions, gpu))]
    return expect(not refusals, "; ".join([wanted, *refusals]))


def ranks(trial: Trial) -> str:
    """Two spawned ranks on a fixed port, with NCCL if there are two GPUs."""
    trace = _planted(trial, "ranks", "--no-explain", 3).runs[0].trace
    known = {(one.metric, one.rank) for one in trace.series} if trace else set()
    wanted = {(metric, rank) for metric in ("loss", "printed:accuracy") for rank in (0, 1)}
    return expect(wanted <= known, f"{len(wanted & known)} of 4 series have their rank")


def peak(trial: Trial) -> str:
    result = _planted(trial, "peak", "--no-explain --symptom memory", 0).result
    metric = result.changes[0].metric or ""
    return expect(("gpu" in metric) == ("cuda" in trial.devices), f"{metric} rises")


def waiting(trial: Trial) -> str:
    """On a busy machine the times may be too noisy to agree, but they must not differ."""
    return _planted(
        trial, "waiting", "--no-explain --symptom time --max-runs 12", 3, 4
    ).result.status


def _rounds_in(trial: Trial, case: str, dtype: str) -> str:
    change = _planted(trial, case, "--no-explain", 0).result.changes[0]
    said = " ".join(change.evidence)
    expect(change.kind == "rounding" and f"run in {dtype}" in said, f"{change.kind}: {said[:150]}")
    return f"rounding, shown in {dtype}"


def full_card(trial: Trial) -> str:
    return _rounds_in(trial, "full_card", "float64 (the weights and the optimizer aside)")


def tf32(trial: Trial) -> str:
    return _rounds_in(trial, "tf32", "float32")


def generator(trial: Trial) -> str:
    kind = _planted(trial, "generator", "--no-advice", 0).result.changes[0].kind
    return expect(kind == "behaviour", kind)


# A timing needs the machine to itself. Of the others, the longest come first.
ALONE = (recording, waiting)
TOGETHER = (
    bfloat16,
    regression,
    noise,
    rounding,
    memory,
    generator,
    full_card,
    tf32,
    peak,
    ranks,
    devices,
    attention,
    deterministic,
    repeat,
    isolation,
)
