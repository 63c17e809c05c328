import ast
import json
import subprocess
import sys
import tokenize

import pytest

from lossbisect.errors import UsageError
from lossbisect.readers.notebooks import read_notebook


@pytest.fixture
def read(tmp_path):
    def read(*sources):
        cells = [{"cell_type": "markdown", "source": ["!pip install prose"]}]
        cells += [{"cell_type": "code", "source": text.splitlines(True)} for text in sources]
        path = tmp_path / "a.ipynb"
        path.write_text(json.dumps({"cells": cells, "nbformat": 4}))
        return read_notebook(path)

    return read


@pytest.fixture
def run(read, tmp_path):
    def run(*sources):
        source = read(*sources).source
        ast.parse(source, feature_version=(3, 9))
        (tmp_path / "a.py").write_text(source)
        # Without site-packages, there is no IPython.
        command = [sys.executable, "-S", "a.py"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    return run


@pytest.mark.parametrize(
    ("cells", "printed"),
    [
        (["x = 1", "print(x)", "", "  print(x + 1)"], "1 2"),
        (["%matplotlib inline\n%load_ext autoreload\nprint?\nprint(1)"], "1"),
        (["%time x = 1\ny = %time x + 1\n%timeit -n 5 -r2 print(y)"], "2"),
        (["%%time\nx = 1", "# Quietly.\n%%capture\n%%time\nprint(x)"], "1"),
        (["x = 2\n%env A=1\n%env B $x\n!echo $A ${B}"], "1 2"),
        (["!mkdir d\n%cd d\nimport os\nprint(os.getcwd()[-2:])"], "/d"),
        (["for i in range(2):\n    print('a')\n    !echo {i + 1} \\\n  $i"], "a 1 0 a 2 1"),
        (["def f(x):\n    lines = !echo {x}\n    return lines\nprint(f(3))"], "['3']"),
        (["!exit 1\n!echo don't\nprint(1)"], "1"),
        (["%%writefile m.py\nx = 1", "%%writefile -a m.py\nx += 1", "import m\nprint(m.x)"], "2"),
        (["%%writefile m.py\nimport sys\nx = sys.argv[1]", "%run m.py 7\nprint(x)"], "7"),
        (["%%bash\nfor i in 1 2; do\n  echo $i\ndone"], "1 2"),
        (["%%html\n<b>no</b>", "display(1)"], "1"),
        (['print("""\n!a\n%time b\n""", (7\n%4), (1\n!= 2))'], "!a %time b 3 True"),
        (["x = 0.5\nx  # shown", "x;", "object()", "{'f1':\n x}"], "0.5 {'f1': 0.5}"),
        (["import asyncio as a\nx = await a.sleep(0, 1)", "await a.sleep(0, x + 1)", "x"], "2 1"),
        (["async def f():\n    await g()\nprint('await')"], "await"),
        (["x = 1", "from __future__ import annotations\ndef f(a: Later): ...\nprint(x)"], "1"),
    ],
)
def test_cells_run_in_order_without_ipython(run, cells, printed):
    assert run(*cells) == printed.split()


@pytest.mark.parametrize(
    "cell",
    [
        "!pip install -q Toy_A==1.0 'b[x]>=2'",
        "%pip install -U toy-a==1.0 b[x]>=2 > /dev/null 2>&1  # quietly",
        "pip install toy-a==1.0 b[x]>=2",
        "!uv pip install --system --index-url https://a.test/index toy-a==1.0 \\\n  b[x]>=2",
        "!{sys.executable} -m pip -q install toy-a==0.9\n!pip3 install toy-a==1.0 b[x]>=2",
        "if True:\n    !A=1 pip install toy-a==1.0 && pip install b[x]>=2 | tail -1",
        "%%capture\n%time !pip install -qr wanted.txt",
        "%%sh\n# pip install c\nif true; then pip install toy-a==1.0 \\\n b[x]>=2; fi",
    ],
)
def test_installs_become_requirements_and_leave_the_script(read, tmp_path, cell):
    (tmp_path / "wanted.txt").write_text("toy-a==1.0\nb[x]>=2\n")
    notebook = read(cell)
    assert notebook.requirements == ("toy-a==1.0", "b[x]>=2")
    assert "install" not in notebook.source.replace("# pip install c", "")


def test_the_commands_around_an_install_still_run(run):
    script = "%%bash\nif true; then pip install --help; fi\n(pip install --help) && echo 3"
    assert run("!echo 1 && pip install --help; echo 2", script) == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("cell", "noted"),
    [
        ("!pip uninstall -y toy", "pip uninstall -y toy"),
        ("%conda install toy", "conda install toy"),
        ("!sudo apt-get -y install toy", "apt-get"),
        ("!bash -c 'pip install toy'", "bash -c"),
        ("!pip install toy=={version}", "toy=={version}"),
        ("!pip install -r gone.txt", "gone.txt"),
        ("!pip install -e .", "local path"),
        ("%%sql\nselect 1", "%%sql"),
        ("%store -r x", "%store"),
    ],
)
def test_what_is_not_run_gets_a_note(read, cell, noted):
    notebook = read(cell)
    assert (notebook.requirements, "install" in notebook.source) == ((), False)
    assert noted in " ".join(notebook.notes)


@pytest.mark.parametrize(
    "cell",
    ["os.system('pip install a')", "subprocess.run([sys.executable, '-m', 'pip', 'install', 'a'])"],
)
def test_pip_called_from_python_is_refused(read, cell):
    with pytest.raises(UsageError, match="cell 2: it calls pip"):
        read(cell)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<html>", "not a notebook"),
        ("[]", "not a notebook"),
        ('{"worksheets": []}', "has no 'cells'"),
        ('{"cells": [{"cell_type": "Code"}]}', "the type 'Code'"),
        ('{"cells": []}', "no code"),
        ('{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}', "notebook in R"),
    ],
)
def test_another_kind_of_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "a.ipynb").write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_notebook(tmp_path / "a.ipynb")


def test_a_cell_is_tokenized_once_however_many_shell_lines_it_has(read, monkeypatch):
    starts, tokens = [], tokenize.generate_tokens
    monkeypatch.setattr(tokenize, "generate_tokens", lambda f: starts.append(f) or tokens(f))
    block = 'if x:\n    !echo a\n    y = (x\n    %z)\ns = """\n!echo b\n"""\n'
    source = read(block * 200).source
    assert source.count("_nb_shell('echo a'") == source.count("%z)\n") == 200
    assert source.count("\n!echo b\n") == 200 and len(starts) == 1
