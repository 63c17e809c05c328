import os
import subprocess
import sys
from pathlib import Path

import pytest

from lossbisect_probes import builtin
from lossbisect_probes.builtin.switches import Parser, read_switches


def switches(*words):
    return read_switches(Parser("", mode="eval").parse_args(words))


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("reward_model --steps 0", "--steps"),
        ("reward_model --lr nan", "--lr"),
        ("reward_model --data absent.csv", "absent.csv"),
        ("reward_model --gradient-checkpointing --mode eval", "no effect"),
        ("reward_model --model ./absent", "not a folder"),
        ("gradients --model .", "no config.json"),
        ("gradients --dtype int8", "bfloat16"),
        ("gradients --model tiny --revision main", "hub models only"),
        ("logits --wrap faster", "MODULE:FUNCTION"),
        ("logits --steps 3", "--steps"),
    ],
)
def test_bad_arguments_exit_2_with_one_line_before_torch_is_imported(tmp_path, command, words):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    name, *arguments = command.split()
    done = subprocess.run(
        [sys.executable, Path(builtin.__file__).with_name(f"{name}.py"), *arguments],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert line.startswith("error: ") and words in line


def test_the_default_model_is_pinned_unless_a_revision_is_given():
    assert len(switches().revision) == 40
    assert switches("--revision", "step1000").revision == "step1000"
    assert switches("--model", "someone/else").revision is None


@pytest.mark.parametrize(
    ("value", "meant"),
    [([], "bfloat16"), (["on"], "bfloat16"), (["false"], "off"), (["fp16"], "float16")],
)
def test_autocast_is_a_flag_that_can_also_be_varied(value, meant):
    assert switches("--autocast", *value).autocast == meant


def test_a_probes_own_modules_hide_no_installed_package():
    folder = str(Path(builtin.__file__).parent)
    code = f"import sys; sys.path.insert(0, {folder!r}); import lossbisect_probes.builtin, kernels"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "No module named 'kernels'" in done.stderr
