import pytest

from lossbisect import Options
from lossbisect.commands.repeat import repeat


@pytest.fixture
def repeated(index, project):
    def call(loss, **options):
        source = f"import os, random\nprint('step 1 loss:', repr({loss}))\n"
        (project / "train.py").write_text(source)
        return repeat(Options(probe="train.py", **options), times=2).result

    return call


NOISE = "1 + int.from_bytes(os.urandom(4), 'big') / 2**40"


@pytest.mark.parametrize(
    ("loss", "verdict", "code"),
    [
        ("random.Random(0).random()", "repeatable", 0),
        ("random.random()", "unseeded", 1),
        (NOISE, "noisy", 1),
    ],
)
def test_tells_repeatable_unseeded_and_noisy_apart(repeated, loss, verdict, code):
    result = repeated(loss)
    assert result.exit_code == code
    assert result.message.startswith(f"Verdict: {verdict}.")
    assert [change.evidence[0] for change in result.changes] == [f"Verdict: {verdict}."] * code


def test_the_fixed_hash_seed_does_not_hide_a_dependence_on_it(repeated, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    result = repeated("hash('text') % 10**6 / 7")
    assert (result.exit_code, result.runs, result.changes[0].kind) == (1, 4, "rng")
    assert "PYTHONHASHSEED" in result.message
    assert repeated("hash('text') % 10**6 / 7", variables={"PYTHONHASHSEED": "5"}).exit_code == 0


def test_noise_within_the_given_tolerance_passes(repeated):
    assert repeated(NOISE, rtol=0.01).exit_code == 0


def test_nan_every_time_is_no_proof_of_repeatability(repeated):
    assert repeated("float('nan')").exit_code == 4


def test_a_probe_that_crashes_is_trouble_and_no_divergence(index, cli, project):
    (project / "train.py").write_text("raise RuntimeError('broken')")
    done = cli("repeat", "--probe", "train.py")
    assert done.code == 5
    assert "broken" in done.stderr
    assert cli("repeat", "--times", "1").code == 2
