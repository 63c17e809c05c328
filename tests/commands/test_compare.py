import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from lossbisect import Options, UsageError
from lossbisect.commands.compare import compare, tensors
from lossbisect.commands.compare.grid import read_axes, settings
from lossbisect.report.checks import needed
from lossbisect.runs.local import LocalExecutor
from lossbisect.runs.model import Run
from lossbisect.trace import Series, Trace
from repos import ToyRepo
from toys import scaled

GOOD = "update: 9, loss: 0.70123404\nupdate: 17, loss: 0.69541209\nupdate: 25, loss: 0.68812304\n"
SWITCHED = """
import argparse, sys
parser = argparse.ArgumentParser()
for name in ("kernel", "length", "colour"):
    parser.add_argument("--" + name)
given = parser.parse_args()
if given.kernel == "absent":
    print("this kernel is not built")
    sys.exit(125)
print("step 1 loss:", 0.75 if given.kernel == "fast" and given.length != "short" else 0.25)
"""
SCRIPT = Options(probe="train.py", explain=False)


@pytest.fixture
def logs(project):
    def call(other, good=GOOD, **options):
        (project / "a.log").write_text(good)
        (project / "b.log").write_text(other)
        return compare("a.log", "b.log", Options(**options)).result

    return call


def test_logs_diverge_at_the_first_step_that_differs(logs):
    result = logs(GOOD.replace("0.69541209", "0.7").replace("0.68812304", "nan"))
    assert (result.status, result.exit_code, result.changes[0].first_step) == ("diverged", 1, 17)
    assert "step 25, `loss` is NaN in b.log" in result.changes[0].evidence[0]


def test_logs_are_compared_no_finer_than_their_digits(logs):
    assert logs("Step;Loss\n9;0,701\n17;0,695\n25;0,688\n").status == "same"
    assert logs("Step;Loss\n9;0,701\n17;0,696\n25;0,688\n").status == "diverged"


def test_a_step_without_a_partner_is_only_noted(logs):
    result = logs(GOOD + "update: 41, loss: 0.12345678\n")
    assert (result.status, result.exit_code) == ("same", 0)
    assert "step 41 of b.log" in result.notes[0]


@pytest.mark.parametrize(
    ("good", "other", "cause"),
    [
        (GOOD, "step 1 loss: 0.5\n", "no step in common"),
        (GOOD, "step 9 accuracy: 0.5\n", "no metric in common"),
        ("step 1 loss: nan\n", "step 1 loss: nan\n", "NaN"),
        ("step 1 loss: 1\nstep 3 acc: 0.5\n", "step 2 loss: 2\nstep 3 acc: 0.5\n", "no step in"),
    ],
)
def test_logs_with_nothing_to_compare_are_never_the_same(logs, good, other, cause):
    result = logs(other, good)
    assert (result.status, result.exit_code) == ("inconclusive", 4)
    assert cause in result.message


def test_tolerances_and_metrics_apply_to_logs(logs):
    good, other = "step 1 loss: 1.000 val_loss: 2.000\n", "step 1 loss: 1.010 val_loss: 2.000\n"
    assert logs(other, good, rtol=0.001).status == "diverged"
    for options in ({"rtol": 0.02}, {"atol": 0.02}, {"metrics": ["val_loss"]}):
        assert logs(other, good, **options).status == "same"
    with pytest.raises(UsageError, match=r"a\.log has no eval_loss"):
        logs(other, GOOD, metrics=["eval_loss"])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("a.log", "either two things"),
        ("a.log b.log", "b.log is no file"),
        ("a.log ./a.log", "both sides"),
        ("1.0 1.1 --vary x=1,2", "either two things"),
        ("--vary x", "has no values"),
        ("--vary x=1", "two or more"),
        ("--vary x=1,1", "two or more"),
        ("--vary x=1,2 --across x=3,4", "set elsewhere"),
        ("--vary x=1,2 -- --x=3", "set elsewhere"),
    ],
)
def test_bad_usage_names_its_cause(index, cli, project, words, cause):
    (project / "a.log").write_text(GOOD)
    done = cli("compare", *words.split())
    assert done.code == 2
    assert cause in done.stderr


def test_releases_are_compared_and_their_stored_runs_again_without_an_index(index, cli):
    index.history([1.0, 1.0, 2.0])
    done = cli("compare", "1.0", "1.2", "--package", "toy", "--probe", "train.py")
    assert (done.code, done.boundaries) == (1, [("1.0", "1.2")])
    assert done.answer["functions"] == ["toy/__init__.py::loss"]
    assert compare("1.0", "1.1", replace(SCRIPT, package="toy")).result.status == "same"

    index.failing_with = 500
    good, bad = (next(done.out.glob(f"runs/{v}-????")) for v in ("1.0", "1.2"))
    assert compare(str(good), str(bad / "trace.json")).result.exit_code == 1
    assert compare(str(good), str(next(done.out.glob("runs/1.0-repeat*")))).result.exit_code == 0
    with pytest.raises(UsageError, match="whole output folder"):
        compare("out", str(bad))


def test_stored_runs_that_differ_only_in_a_printed_loss_diverge(index, cli, project):
    index.history([1.0, 1.0, 2.0])
    (project / "train.py").write_text(
        "import toy\nfrom lossbisect_probes import log\n"
        "log('loss', 0.5)\nprint('step 1 loss:', toy.loss(1))\n"
    )
    done = cli("compare", "1.0", "1.2", "--package=toy", "--probe=train.py", "--no-explain")
    good, bad = (str(next(done.out.glob(f"runs/{v}-????"))) for v in ("1.0", "1.2"))
    result = compare(good, bad).result
    assert (done.code, result.exit_code) == (1, 1)
    assert result.changes[0].metric == "printed:loss"
    again = str(next(done.out.glob("runs/1.0-repeat*")))
    assert compare(good, again).result.status == "same"


def test_commits_are_compared(index, project, tmp_path):
    repo = ToyRepo(tmp_path / "repo")
    old, new = (repo.commit({repo.module("__init__.py"): scaled(scale)}) for scale in (1.0, 2.0))
    result = compare(old, new, replace(SCRIPT, package="toy", repo=str(repo.path))).result
    assert (result.exit_code, result.changes[0].first_bad) == (1, new[:10])


def test_environments_that_differ_by_rounding_exit_0(index, project):
    index.history([1.0, 1.0 + 2e-16])
    for version in ("1.0", "1.1"):
        (project / f"env{version}.txt").write_text(f"toy=={version}\n")
    result = compare("env1.0.txt", "env1.1.txt", SCRIPT).result
    assert (result.exit_code, [(c.kind, c.packages) for c in result.changes]) == (
        0,
        [("rounding", ("toy",))],
    )


def test_the_summary_names_the_conditions_that_a_divergence_needs(index, project):
    (project / "train.py").write_text(SWITCHED)
    across = {"length": ["short", "long"], "colour": ["red", "blue"]}
    result = compare(options=SCRIPT, vary={"kernel": ["plain", "fast"]}, across=across).result
    assert result.exit_code == 1
    assert "needs length=long, whatever the colour" in result.message
    assert [(change.variant, change.condition) for change in result.changes] == [
        ("kernel=fast", "length=long, colour=red"),
        ("kernel=fast", "length=long, colour=blue"),
    ]


def test_conditions_that_no_rule_covers_are_listed():
    first, second, third, fourth = settings(read_axes("--across", ["a=1,2", "--b=3, 4"]))
    assert needed([fourth], [first, second, third]) == "needs a=2 and b=4"
    assert needed([first, fourth], [second, third]).endswith("a=1, b=3 and under a=2, b=4")


def test_what_cannot_run_never_passes_and_never_hides_a_divergence(index, project):
    (project / "train.py").write_text(SWITCHED)
    result = compare(options=SCRIPT, vary={"kernel": ["plain", "other", "absent"]}).result
    assert result.exit_code == 5
    assert "kernel=absent can't run here: this kernel is not built" in result.message
    assert (
        compare(options=SCRIPT, vary={"kernel": ["plain", "absent", "fast"]}).result.exit_code == 1
    )
    devices = {"device": ["cpu", "cuda"]}
    result = compare(options=SCRIPT, vary={"kernel": ["plain", "other"]}, across=devices).result
    assert result.exit_code == 5
    assert "under device=cuda can't run here" in result.message


@pytest.fixture
def gradients(index, project, monkeypatch):
    """Stands in for the gradients probe. `errors` maps its switches and mode to an error size."""
    for name in ("torch", "transformers", "accelerate", "numpy"):
        index.release(name, "1.0", "")

    def call(errors, vary, *arguments, out=None):
        def execute(self, task, folder, alone=False):
            words = task.probe.arguments
            given = {"dtype": "float32", "attention": "eager", "wrap": "none"}
            given |= {k[2:]: v for k, v in zip(words[::2], words[1::2], strict=True)}
            error = 1e-6 if task.experiment.mode.perturb else errors(given, task.experiment.mode)
            (folder / "artifacts").mkdir()

            def save(name, size):
                np.save(folder / "artifacts" / f"{name}.npy", np.arange(4.0) * (1 + size))
                return {"name": name, "file": f"{name}.npy", "shape": [4]}

            manifest = {"format": 1, "model": "m", "device": "cpu", "loss": 1, **given}
            manifest |= {"autocast": None, "sdpa_kernel": None, "logits": save("logits", 0)}
            manifest["parameters"] = [save("head", 0), save("body", error)]
            (folder / "artifacts" / "gradients.json").write_text(json.dumps(manifest))
            return Run(Trace((Series("grad_norm", (1,), (1 + error,)),)))

        monkeypatch.setattr(LocalExecutor, "execute", execute)
        options = Options(arguments=arguments, explain=False, out=out)
        return compare(options=options, vary=vary).result

    return call


def by_kernel(eager, sdpa):
    sizes = {"eager": eager, "sdpa": sdpa}
    return lambda given, mode: sizes[given["attention"]] * (1e-5, 1)[given["dtype"] == "bfloat16"]


GRID = {"attention": ["eager", "sdpa"], "dtype": ["float32", "bfloat16"]}


def test_a_kernel_is_judged_by_the_error_of_eager_attention_in_its_dtype(gradients, project):
    result = gradients(by_kernel(0.1, 3), GRID, out=project / "out")
    change = result.changes[result.answer]
    assert (change.variant, change.location.name) == ("attention=sdpa, dtype=bfloat16", "body")
    with (project / "out" / "gradients.csv").open() as file:
        flagged = [r["variant"] for r in csv.DictReader(file) if r["diverged"].lower() == "true"]
    assert flagged == [change.variant]


def test_the_margin_of_a_tensor_is_not_passed_off_as_the_metrics(gradients, project):
    result = gradients(by_kernel(0.1, 3), GRID, out=project / "out")
    assert result.changes[result.answer].margin_of == "body"
    assert "the tolerance in the tensor for `body`" in (project / "out" / "report.md").read_text()


@pytest.mark.parametrize(("eager", "sdpa", "code"), [(0.1, 0.2, 0), (1.0, 1.1, 4)])
def test_a_kernel_as_good_as_eager_passes_unless_the_dtype_ruins_both(gradients, eager, sdpa, code):
    assert gradients(by_kernel(eager, sdpa), GRID).exit_code == code


@pytest.mark.parametrize("order", [["eager", "sdpa"], ["sdpa", "eager"]])
def test_a_bad_kernel_shows_in_low_precision_whichever_comes_first(gradients, order):
    assert gradients(by_kernel(0.02, 3), {"attention": order}, "--dtype", "bfloat16").exit_code == 1


def test_a_variant_is_never_its_own_yardstick(gradients):
    def errors(given, mode):
        return 2.0 * (given["loss"] == "2") + 0.01 * (given["dtype"] == "bfloat16")

    assert gradients(errors, {"loss": ["1", "2"]}, "--dtype", "bfloat16").exit_code == 1


@pytest.mark.parametrize(("shift", "code"), [(0, 4), (5, 1)])
def test_noise_is_not_accused_and_does_not_excuse_a_larger_fault(gradients, shift, code):
    def errors(given, mode):
        return 0 if given["attention"] == "eager" else shift + 0.01 * (-1) ** mode.repeat

    assert gradients(errors, {"attention": ["eager", "sdpa"]}).exit_code == code


def test_large_tensors_do_not_stay_in_the_cache(gradients, tmp_path, monkeypatch):
    gradients(by_kernel(0.1, 0.2), GRID)
    assert list(tmp_path.glob("cache/runs/**/*.npy"))
    monkeypatch.setattr(tensors, "KEPT_BYTES", 100)
    assert gradients(by_kernel(0.1, 0.2), GRID).exit_code == 0
    assert not list(tmp_path.glob("cache/runs/**/*.npy"))
    assert gradients(by_kernel(0.1, 0.2), GRID).exit_code == 0
