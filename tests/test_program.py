"""How the program is started, and the rules that its source keeps."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

from lossbisect.cli.main import execute

ROOT = Path(__file__).parents[1]
# Each may import only from those after it.
LAYERS = """__main__ alias __init__ cli commands report investigation symptoms explanation
reduction search comparison runs environments candidates readers cache storage errors result trace
evidence quoting progress"""


def python(*words, cwd):
    return subprocess.run([sys.executable, *words], cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize("start", [["-m", "bisect"], ["-Bmbisect"], ["-m", "lossbisect"]])
@pytest.mark.parametrize("in_checkout", [True, False])
def test_python_m_bisect_is_the_program(start, in_checkout, tmp_path):
    done = python(*start, "--version", cwd=ROOT if in_checkout else tmp_path)
    assert done.stdout.startswith("lossbisect ")


def test_the_standard_bisect_is_unharmed_in_other_processes(tmp_path):
    check = "import bisect, random, sys\n"
    check += "print(hasattr(bisect, '__path__'), 'lossbisect' in sys.modules)"
    (tmp_path / "other.py").write_text(check)
    assert python("-m", "other", "-m", "bisect", cwd=tmp_path).stdout == "False False\n"
    assert python("-c", check, cwd=ROOT).stdout == "False False\n"


def test_help_imports_none_of_the_heavy_libraries(tmp_path):
    imported = python("-X", "importtime", "-m", "lossbisect", "--help", cwd=tmp_path).stderr
    assert "typer" in imported
    assert not [name for name in ("pydantic", "numpy", "git\n", "requests") if name in imported]


def test_our_own_bug_exits_70(monkeypatch, capsys):
    monkeypatch.setattr("lossbisect.commands.run.run", lambda *arguments: 1 / 0)
    assert execute(["run", "--good=1", "--bad=2"]) == 70
    assert "a bug in lossbisect" in capsys.readouterr().err


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_down_and_the_orchestrator_never_unpickles_or_imports_torch():
    layers, package = LAYERS.split(), ROOT / "bisect" / "lossbisect"
    for file in package.rglob("*.py"):
        depth = layers.index(file.relative_to(package).parts[0].removesuffix(".py"))
        banned = ("torch", "pickle", *(f"lossbisect.{above}." for above in layers[:depth]))
        assert not [name for name in imports_of(file) if f"{name}.".startswith(banned)], file


def test_no_modules_import_each_other_in_a_circle():
    source = ROOT / "bisect"
    files = {
        ".".join(file.relative_to(source).with_suffix("").parts): file
        for file in (source / "lossbisect").rglob("*.py")
    }
    needs = {
        module: {part for name in imports_of(file) for part in (name, name.rpartition(".")[0])}
        for module, file in files.items()
    }
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) >= len(files)


def test_probes_import_nothing_from_the_orchestrator_and_parse_as_python_3_9():
    for file in (ROOT / "probes").rglob("*.py"):
        ast.parse(file.read_text(), feature_version=(3, 9))
        assert not [name for name in imports_of(file) if name.startswith("lossbisect.")], file
