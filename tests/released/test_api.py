"""The public interface of commit 0ce4aee. Names may be added to it, and none may go or move."""

import dataclasses
import importlib.util
import inspect
import pkgutil
import re
import subprocess
import sys

import pytest

import lossbisect
from lossbisect.cli.main import execute
from toys import CRASHES, TRAIN

NAMES = """Change LossbisectError Options Outcome Result SetupError UsageError compare load_outcome
    nightly repeat run scan"""


class Released:
    def run(good, bad, options=None): ...
    def scan(first, last, options=None): ...
    def compare(a=None, b=None, options=None, *, vary=None, across=None, keep_tensors=False): ...
    def repeat(options=None, *, times=3): ...
    def load_outcome(folder): ...
    def init(path=None): ...
    def accept(check=None, *, reason, config=None, out=None): ...
    def log(metric, value, step=None): ...
    def nightly(
        config=None,
        *,
        checks=(),
        allow_known=False,
        out=None,
        device="auto",
        jobs=None,
        invocation=(),
    ): ...


FUNCTIONS = [
    *(f"lossbisect:{name}" for name in NAMES.split() if name.islower()),
    "lossbisect.commands.compare:compare",
    "lossbisect.commands.nightly.config:init",
    "lossbisect.commands.nightly.night:nightly",
    "lossbisect.commands.nightly.baselines:accept",
    "lossbisect_probes:log",
]

OPTIONS = {
    **dict.fromkeys(["probe", "cmd", "max_steps", "max_runs", "timeout", "seeds", "repo"]),
    **dict.fromkeys(["python", "base", "threads", "jobs", "address", "rtol", "atol"]),
    **dict.fromkeys(["out", "folder"]),
    **dict.fromkeys(["arguments", "requirements", "requirement_files", "build", "metrics"], ()),
    **dict.fromkeys(["exact", "full", "dry_run"], False),
    "package": "transformers",
    "variables": {},
    "device": "auto",
    "gpus_per_run": None,
    "executor": "local",
    "explain": True,
    "invocation": (),
}

FIELDS = {
    "Outcome": "result tables gradients runs probe",
    "Result": """command status message exit_code runs answer changes timeline notes invocation
        system""",
    "Change": """packages last_good first_bad moved_with untested undone_in metric first_step
        steps_compared margin kind commit functions suspects diff evidence location commit_details
        confidence undoes variant condition""",
}

PROBING = """--package --probe --cmd --with --with-file --build --env --max-steps --max-runs
    --timeout --full --seeds --repo --python --base --device --gpus-per-run --threads --jobs
    --executor --address --metric --rtol --atol --exact --no-explain --dry-run --out --json"""
FLAGS = {
    "": "--version",
    "run": f"--good --bad {PROBING}",
    "scan": f"--from --to {PROBING}",
    "compare": f"--vary --across --keep-tensors {PROBING}",
    "repeat": f"--times {PROBING}",
    "report": "--zip",
    "doctor": "--with --with-file --base --python --package --json",
    "nightly": "--config --check --allow-known --device --jobs --out --json",
    "nightly accept": "--reason --config --out",
    "nightly init": "--config",
    "cache list": "--help",
    "cache prune": "--max-size --max-age",
}

TOY = "--package toy --probe train.py --no-explain"
EXIT_CODES = {
    f"run --good 1.1 --bad 1.2 {TOY}": 0,
    f"scan --from 1.1 --to 1.2 {TOY}": 0,
    "compare one.log same.log": 0,
    "compare one.log other.log": 1,
    "run --unheard-of": 2,
    f"run --good 1.0 --bad 1.1 {TOY}": 3,
    f"run --good 1.2 --bad 1.4 {TOY}": 4,
    f"run --good 1.2 --bad 1.3 {TOY}": 5,
}


def field_names(record):
    return [field.name for field in dataclasses.fields(record)]


@pytest.mark.parametrize("name", NAMES.split())
def test_each_name_is_exported(name):
    assert name in lossbisect.__all__
    assert getattr(lossbisect, name).__name__ == name


@pytest.mark.parametrize("path", FUNCTIONS)
def test_each_function_takes_what_it_took(path):
    def parameters(function):
        return [
            (None if one.kind is one.KEYWORD_ONLY else at, one.name, one.kind, one.default)
            for at, one in enumerate(inspect.signature(function).parameters.values())
        ]

    released = parameters(getattr(Released, path.partition(":")[2]))
    present = parameters(pkgutil.resolve_name(path))
    assert [one for one in released if one not in present] == []
    required = [one for one in present if one[-1] is inspect.Parameter.empty]
    assert [one for one in required if one not in released] == []


def test_options_keep_their_fields_and_defaults():
    for options in (lossbisect.Options(), lossbisect.Options(**OPTIONS)):
        assert {name: getattr(options, name) for name in OPTIONS} == OPTIONS


@pytest.mark.parametrize("name", FIELDS)
def test_results_keep_their_fields(name):
    assert set(FIELDS[name].split()) <= set(field_names(getattr(lossbisect, name)))


@pytest.mark.parametrize(("name", "code"), [("UsageError", 2), ("SetupError", 5)])
def test_errors_keep_their_base_and_exit_code(name, code):
    error = getattr(lossbisect, name)
    assert issubclass(error, lossbisect.LossbisectError) and error.exit_code == code


@pytest.mark.parametrize("command", FLAGS)
def test_each_command_keeps_its_flags(command, capsys):
    assert execute([*command.split(), "--help"]) == 0
    offered = re.findall(r"--[a-z-]+", capsys.readouterr().out)
    assert set(FLAGS[command].split()) - set(offered) == set()


@pytest.mark.parametrize("line", EXIT_CODES, ids=lambda line: line.removesuffix(TOY).strip())
def test_exit_codes_keep_their_meaning(line, index, project, cli):
    index.history([1.0, 1.0, 2.0, CRASHES, 3.0])
    (project / "one.log").write_text("step 1 loss: 0.500\n")
    (project / "same.log").write_text("step 1 loss: 0.500\n")
    (project / "other.log").write_text("step 1 loss: 0.900\n")
    assert cli(*line.split()).code == EXIT_CODES[line]


@pytest.mark.parametrize(("error", "code"), [(ZeroDivisionError, 70), (KeyboardInterrupt, 130)])
def test_a_bug_and_an_interrupt_keep_their_exit_codes(error, code, project, monkeypatch):
    def init(*arguments, **keywords):
        raise error

    monkeypatch.setattr("lossbisect.commands.nightly.config.init", init)
    assert execute(["nightly", "init"]) == code


@pytest.mark.parametrize("module", ["lossbisect", "bisect"])
def test_the_program_runs_as_a_module(module, project):
    printed = subprocess.check_output([sys.executable, "-m", module, "--version"], text=True)
    assert printed.startswith("lossbisect ")


def test_the_built_in_probe_that_the_manual_names_is_a_module():
    assert importlib.util.find_spec("lossbisect_probes.builtin.gradients") is not None


def test_a_logged_metric_is_compared(index, project, bisect_toy):
    script = TRAIN.replace("{toy.loss(step)!r}", "0.5")
    script += "from lossbisect_probes import log\nlog('score', toy.loss(1), step=5)\n"
    (project / "train.py").write_text(script)
    index.history([1.0, 2.0])
    answer = bisect_toy("1.0", "1.1", "--no-explain").answer
    assert (answer["metric"], answer["first_step"]) == ("score", 5)
