import subprocess
import sys
from pathlib import Path

import pytest

from lossbisect.commands.nightly.baselines import load_baselines
from lossbisect.commands.nightly.config import read_config
from lossbisect.commands.nightly.history import load_history
from lossbisect.errors import UsageError

CHECK = '[[checks]]\nname = "a"\n'
WHOLE = f'{CHECK}baseline = "1.0"\n'
SAMPLES = Path(__file__).parent / "format-1"


def read(folder, text, name="lossbisect.toml", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return read_config(folder / name).checks[0]


def test_versions_and_arguments_typed_as_numbers_keep_their_digits(tmp_path):
    check = read(tmp_path, f"{CHECK}baseline = 4.40\npython = 3.10\nargs = [1e-5, 3]\nrtol = 1e-3")
    assert (check.baseline, check.options.python) == ("release:4.40", "3.10")
    assert (check.options.arguments, check.options.rtol) == (["1e-5", "3"], 0.001)


def test_a_name_in_any_script_and_a_count_in_quotes_are_taken(tmp_path):
    check = read(tmp_path, WHOLE.replace('"a"', '"模型"') + 'max-steps = "5"')
    assert (check.name, check.options.max_steps) == ("模型", 5)


def test_the_digest_that_baselines_store_stays_as_released(tmp_path):
    keys = """
package = " toy "
args = [1e-5, 3]
with = "a"
env = {B = 1, A = 0.10}
rtol = 1
atol = "1e-3"
exact = false
max-steps = "5"
timeout = 9
"""
    assert read(tmp_path, WHOLE + keys).settings == "3d861b9cc1e043513c15"


def test_paths_start_from_the_file(tmp_path):
    options = read(tmp_path, f'{WHOLE}with-file = "r.txt"\nrepo = "up"\nbase = "v/python"').options
    assert (options.folder, options.requirement_files) == (tmp_path, [tmp_path / "r.txt"])
    assert (options.repo, options.base) == (f"{tmp_path}/up", f"{tmp_path}/v/python")


def test_pyproject_and_windows_files_give_the_same_check(tmp_path):
    nested = WHOLE.replace("checks", "tool.lossbisect.checks")
    assert read(tmp_path, WHOLE) == read(tmp_path, nested, "pyproject.toml")
    assert read(tmp_path, WHOLE) == read(tmp_path, WHOLE.replace("\n", "\r\n"), encoding="utf-16")


def test_a_checks_words_are_the_same_options_to_run(tmp_path):
    more = 'args = ["-x"]\nwith = ["a", "b"]\nenv = {A = 1}\nexact = true\nexplain = false'
    words = "--with a --with b --env A=1 --exact --no-explain -- -x"
    assert " ".join(read(tmp_path, WHOLE + more).words) == words


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"{WHOLE}max_steps = 3", "Did you mean max-steps?"),
        (f"{WHOLE}requirements = []", "Did you mean with?"),
        (WHOLE.replace("checks", "check"), "Did you mean checks?"),
        (WHOLE.replace("[[checks]]", "[checks]"), "[[checks]]"),
        (f"{CHECK}baseline = 4.35.1", "straight quotes"),
        (f'{CHECK}baseline = "latest"', "would move"),
        (f'{CHECK}baseline = "main"\nfollow = "main"\nrepo = "."', "would move"),
        (f'{CHECK}baseline = "old.txt"', "with-file"),
        (CHECK, "no `baseline`"),
        (f'{WHOLE}follow = "main"', "add repo"),
        (f'{WHOLE}args = "--steps 3"', "a list"),
        (f'{WHOLE}exact = "false"', "true or false"),
        (f"{WHOLE}rtol = nan", "from 0 up"),
        (f"{WHOLE}max-steps = true", "whole number"),
        (WHOLE.replace('"a"', '"../a"'), "folder"),
        (WHOLE + WHOLE.replace('"a"', '"A"'), "check 2: The name A is taken"),
        ("", "lists no checks"),
    ],
)
def test_a_mistake_is_refused_with_the_way_out(tmp_path, text, said):
    with pytest.raises(UsageError) as refusal:
        read(tmp_path, text)
    assert said in str(refusal.value)


def test_init_writes_a_file_that_reads_and_never_overwrites(project, night):
    assert night("init").code == 0
    assert read_config().checks[0].follow == "latest"
    (project / "lossbisect.toml").write_text("mine")
    assert (night("init").code, (project / "lossbisect.toml").read_text()) == (2, "mine")


def test_init_does_not_hide_the_checks_in_pyproject(project, night):
    assert night("init", "--config", "pyproject.toml").code == 0
    assert (night("init").code, read_config().path.name) == (2, "pyproject.toml")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--check", "tyo"], "Did you mean toy?"),
        (["--", "--steps"], "`args`"),
        (["--check", "toy", "accept", "--reason", "x"], "before `accept`"),
        (["accept", "--reason", " "], "empty"),
    ],
)
def test_bad_usage_exits_2(configure, night, words, said):
    configure()
    done = night(*words)
    assert (done.code, said in done.stderr) == (2, True)


def test_help_does_not_load_the_pipeline():
    code = "import sys, lossbisect.cli.nightly; print('lossbisect.commands.run' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_format_1_files_still_open_and_still_belong_to_their_check():
    (check,) = read_config(SAMPLES / "lossbisect.toml").checks
    baseline, _ = load_baselines(SAMPLES / "lossbisect-baselines.json").of(check)
    assert baseline == "release:1.2"
    nights = load_history(SAMPLES / "history.json").of(check, "release:1.0")
    assert [(night.state, night.changes) for night in nights[:2]] == [
        ("same", ()),
        ("new", ("toy 1.1",)),
    ]


def test_a_switch_is_typed_only_against_its_default_and_reduce_measures_nothing(tmp_path):
    plain, on, off = (
        read(tmp_path, WHOLE + key) for key in ("", "reduce = true", "reduce = false")
    )
    assert (on.words, off.words, off.settings) == ((), ("--no-reduce",), plain.settings)
