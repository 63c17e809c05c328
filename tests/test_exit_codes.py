"""Exit 1 means "diverged", so no trouble of ours or of the machine's may end with it."""

import errno
import json
import shlex
import subprocess
import sys

import pytest

from lossbisect.report import manifest
from toys import TRAIN, scaled


def shell(command, cwd):
    return subprocess.run(command, shell=True, cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("ending", "code"),
    [(">&-", 0), ("2>&-", 0), (">/dev/full", 5), ("--json >/dev/full", 5), (">/dev/full 2>&1", 5)],
)
def test_a_closed_or_full_stream_is_no_crash(tmp_path, ending, code):
    for name in ("a.log", "b.log"):
        (tmp_path / name).write_text("loss: 0.5\n")
    program = f"{shlex.quote(sys.executable)} -m lossbisect"
    done = shell(f"{program} compare a.log b.log --dry-run {ending}", tmp_path)
    assert done.returncode == code and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("crash", "code"), [("ctypes.CDLL(None).exit(1)", 70), ("bytes(1 << 60)", 5)]
)
def test_running_out_of_memory_does_not_exit_1_even_in_compiled_code(tmp_path, crash, code):
    script = (
        "import ctypes, lossbisect.cli.main as program\n"
        f"program.typer.main.get_command = lambda app: {crash}\nprogram.main()"
    )
    assert shell(shlex.join([sys.executable, "-c", script]), tmp_path).returncode == code


@pytest.mark.parametrize("expression", ["+".join("1" * 1500), "-" * 100_000 + "1"], ids=len)
@pytest.mark.slow_after_the_first
def test_a_very_long_expression_is_the_scripts_own_affair(index, project, bisect_toy, expression):
    index.history([scaled(1.0), scaled(2.0)])
    (project / "train.py").write_text(f"x = {expression}\n{TRAIN}")
    assert bisect_toy("1.0", "1.1").code == (0 if expression[0] == "1" else 5)


@pytest.fixture
def full_disk(monkeypatch):
    """It fills up during the runs, so a night can still note that it has begun."""
    original = manifest.publish

    def publish(*arguments, **options):
        if "hasn't finished" not in repr(arguments):
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(*arguments, **options)

    monkeypatch.setattr(manifest, "publish", publish)


def test_a_full_output_folder_does_not_lose_the_answer(index, project, bisect_toy, cli, full_disk):
    index.history([scaled(1.0), scaled(2.0)])
    (project / "train.py").write_text(TRAIN)
    done = bisect_toy("1.0", "1.1", "--no-explain")
    assert done.code == 5 and "toy 1.1" in done.stdout and "No space left" in done.stderr
    result = json.loads(bisect_toy("1.0", "1.1", "--no-explain", "--json").stdout)
    assert (result["exit_code"], result["changes"][0]["first_bad"]) == (5, "1.1")

    check = 'name = "a"\npackage = "toy"\nbaseline = "1.0"\nprobe = "train.py"\n'
    (project / "lossbisect.toml").write_text(f"[[checks]]\n{check}")
    night = cli("nightly")
    assert night.code == 5 and "\n  First bad release: toy 1.1" in night.stderr


def test_a_very_long_expression_in_the_package_is_still_explained(index, project, bisect_toy):
    index.history([scaled(1.0), scaled(1.0).replace("1.0", "+".join("1" * 900))])
    (project / "train.py").write_text(TRAIN)
    assert bisect_toy("1.0", "1.1", "--no-advice").answer["functions"] == ["toy/__init__.py::loss"]
