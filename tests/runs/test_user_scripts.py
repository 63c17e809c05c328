"""A user's own script: kept away from their files, stopped from outside, and cached with care."""

import time

import psutil
import pytest

from lossbisect.runs.local import LocalExecutor
from toys import TRAIN, scaled


@pytest.fixture
def script(index, project):
    index.history([1.0, 2.0])
    return lambda text: (project / "train.py").write_text(text)


def first_loss(done):
    return float((done.out / "divergence.csv").read_text().splitlines()[1].split(",")[8])


def test_relative_inputs_work_and_relative_outputs_touch_nothing(project, script, bisect_toy):
    (project / "data").mkdir()
    (project / "data/big.bin").write_bytes(bytes(5_000_000))
    (project.parent / "beside.txt").write_text("mine")
    (project / "model.txt").write_text("mine")
    script(
        "import os, shutil\n"
        "assert open('model.txt').read() == open('../beside.txt').read() == 'mine'\n"
        "assert os.path.getsize('data/big.bin') == 5_000_000 and not os.path.exists('checkpoint')\n"
        "for name in ('model.txt', 'data/big.bin', '../beside.txt', 'checkpoint'):\n"
        "    open(name, 'w').write('theirs')\n"
        "shutil.rmtree('data')\n"
        "assert os.environ['WANDB_MODE'] == 'disabled'\n" + TRAIN
    )
    assert bisect_toy("1.0", "1.1", "--no-explain").code == 0
    assert (project / "model.txt").read_text() == (project.parent / "beside.txt").read_text()
    assert (project / "model.txt").read_text() == "mine"
    assert (project / "data/big.bin").stat().st_size == 5_000_000
    assert not (project / "checkpoint").exists()


@pytest.mark.parametrize("source", ["file", "module", "variable", "option", "argument"])
@pytest.mark.slow_after_the_first
def test_a_stored_run_is_not_reused_once_its_input_changes(
    project, script, bisect_toy, monkeypatch, source
):
    reads = {
        "file": "open('sc' + 'ale.txt').read()",
        "module": "__import__('setting').SCALE",
        "variable": "os.environ.get('SCALE')",
        "option": "os.environ['OTHER']",
        "argument": "sys.argv[1]",
    }
    script(f"import os, sys, toy\nprint('loss:', toy.loss(0.7) * float({reads[source]}))")
    for scale in (3, 5):
        (project / "scale.txt").write_text(str(scale))
        (project / "setting.py").write_text(f"SCALE = {scale}")
        monkeypatch.setenv("SCALE", str(scale))
        more = {"option": ("--env", f"OTHER={scale}"), "argument": ("--", scale)}.get(source, ())
        assert first_loss(bisect_toy("1.0", "1.1", "--no-explain", *more)) == scale


def test_an_input_edited_in_mid_search_is_an_error_and_no_accusation(
    index, project, bisect_toy, monkeypatch
):
    index.history([1.0, 1.0])
    (project / "scale.txt").write_text("1")
    (project / "train.py").write_text("import toy\nprint('loss:', open('scale.txt').read())")
    execute = LocalExecutor.execute

    def then_edit(*arguments):
        run = execute(*arguments)
        (project / "scale.txt").write_text("2")
        return run

    monkeypatch.setattr(LocalExecutor, "execute", then_edit)
    done = bisect_toy("1.0", "1.1", "--jobs=1")
    assert (done.code, "scale.txt changed" in done.stderr) == (5, True)


def test_a_local_copy_that_shadows_the_package_is_an_error(project, script, bisect_toy):
    (project / "toy.py").write_text(scaled(1.0))
    done = bisect_toy("1.0", "1.1")
    assert (done.code, "not from the environment" in done.stderr) == (5, True)


def test_a_probe_that_never_imports_the_package_is_not_called_unchanged(script, bisect_toy):
    script("print('loss: 0.5')")
    done = bisect_toy("1.0", "1.1")
    assert (done.code, "never imported toy" in done.stderr) == (2, True)


def test_a_probe_with_no_number_is_told_how_to_give_one(script, bisect_toy):
    script("import time, toy\nprint('ended at', time.time())")
    done = bisect_toy("1.0", "1.1")
    assert (done.code, "step 1 loss" in done.stderr) == (2, True)


@pytest.mark.parametrize("report", ["print(f'step {n} loss: {x}')", "log('loss', x)"])
def test_max_steps_stops_an_endless_script(script, bisect_toy, report):
    script(
        "import itertools, toy\nfrom lossbisect_probes import log\n"
        f"for n in itertools.count(1):\n    x = toy.loss(n)\n    {report}\n"
    )
    assert bisect_toy("1.0", "1.1", "--no-explain", "--max-steps=4").answer["steps_compared"] == 4


def test_a_whole_command_with_a_child_python_is_a_probe(script, bisect_toy):
    done = bisect_toy("1.0", "1.1", "--no-explain", "--cmd", "echo start && python -u train.py")
    assert done.boundaries == [("1.0", "1.1")]


def test_arguments_stay_text_in_a_command(project, script, bisect_toy):
    script(f"import sys\nassert sys.argv[1:] == ['$(id); x']\n{TRAIN}")
    words = ("--no-explain", "--cmd", "python train.py", "--", "$(id); x")
    assert bisect_toy("1.0", "1.1", *words).code == 0


def test_a_hung_release_is_untestable_and_that_is_not_cached(index, project, bisect_toy):
    flag = project.parent / "hang"
    flag.touch()
    hangs = f"import os, time\ntime.sleep(600 * os.path.exists({str(flag)!r}))\n{scaled(1.0)}"
    index.history([1.0, hangs, 2.0])
    assert bisect_toy("1.0", "1.2", "--no-explain", "--timeout=4").answer["untested"] == ["1.1"]
    flag.unlink()
    assert bisect_toy("1.0", "1.2", "--no-explain").boundaries == [("1.1", "1.2")]


def test_a_run_killed_for_memory_is_tried_again(index, shared, bisect_toy):
    flag = str(shared / "killed")
    dies = f"import os\nif not os.path.exists({flag!r}):\n    os.mkdir({flag!r})\n"
    index.history([1.0, f"{dies}    os.kill(os.getpid(), 9)\n{scaled(1.0)}", 2.0])
    assert bisect_toy("1.0", "1.2", "--no-explain").boundaries == [("1.1", "1.2")]


def test_stray_children_are_ended_and_stdin_is_empty(shared, script, bisect_toy):
    pids = shared / "pids"
    script(
        "import subprocess, sys\nassert sys.stdin.read() == ''\n"
        "child = subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        f"print(child.pid, file=open({str(pids)!r}, 'a'))\n{TRAIN}"
    )
    assert bisect_toy("1.0", "1.1", "--no-explain").code == 0
    children = [int(pid) for pid in pids.read_text().split()]
    assert children
    assert not [pid for pid in children if still_running(pid)]


def still_running(pid):
    for _ in range(100):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return False
        except psutil.NoSuchProcess:
            return False
        time.sleep(0.1)
    return True


@pytest.mark.slow
def test_a_flood_of_output_is_cut_and_the_numbers_after_it_are_read(script, bisect_toy):
    script(f"for _ in range(1000):\n    print('x' * 100_000)\n{TRAIN}")
    done = bisect_toy("1.0", "1.1", "--no-explain")
    assert done.answer["steps_compared"] == 5
    assert sum(file.stat().st_size for file in done.out.glob("runs/*/*")) < 1_000_000
