"""Whatever a reader is given, it answers soundly or raises UsageError."""

import contextlib

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.version import Version

from lossbisect.errors import UsageError
from lossbisect.readers.environments import is_environment, read_environment
from lossbisect.readers.logs import read_log
from lossbisect.readers.printed import PrintedNumbers
from lossbisect.readers.versions import choose_release, looks_like_release, read_spelling
from readers.test_environments import FORMS as ENVIRONMENTS
from readers.test_logs import FORMS as LOGS
from readers.test_reports import REPORTS

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
PIECES = st.text(max_size=3) | st.sampled_from(
    [
        *"\n\t ,;|:=.-+*@#%/\\\"'[]{}()0159²٣\0",
        *("step ", "loss: ", "rank ", "nan", "inf", "e999", "e-999", "1,234", "9" * 70, "tensor("),
        *("-r ", "-e ", "==", "git+", "https://", "#egg=", "env:~", "release:", ".x", ".dev0"),
    ]
)
JUMBLE = st.lists(PIECES, max_size=12).map("".join)


@st.composite
def damaged(draw, forms):
    text = draw(st.sampled_from(list(forms)))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(PIECES | JUMBLE) + text[at + draw(st.integers(0, 6)) :]
    return text.encode()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "input"


def assert_sound(trace):
    for series in trace.series:
        assert list(series.steps) == sorted(set(series.steps))
        assert len(series.steps) == len(series.values) == len(series.resolution)
        assert all(resolution >= 0 for resolution in series.resolution)


@seeded
@given(st.lists(JUMBLE, max_size=5))
def test_printed_numbers_never_raise(lines):
    numbers = PrintedNumbers()
    for line in lines:
        numbers.feed(line)
    assert_sound(numbers.trace())
    assert_sound(numbers.incidental())
    assert numbers.last_step <= numbers.trace().last_step


@seeded
@given(content=damaged(LOGS.values()) | st.binary())
def test_a_damaged_log_is_read_or_refused(path, content):
    path.write_bytes(content)
    with contextlib.suppress(UsageError):
        assert_sound(read_log(path).trace)


@seeded
@given(
    content=damaged([text for text, _ in (ENVIRONMENTS | REPORTS).values()])
    | JUMBLE.map(str.encode)
)
def test_a_damaged_environment_is_read_or_refused(path, content):
    path.write_bytes(content)
    is_environment(path)
    with contextlib.suppress(UsageError):
        for text in read_environment(path).requirements:
            assert str(Requirement(text)) == text


@seeded
@given(JUMBLE)
@example("9" * 5000)
def test_any_word_is_resolved_or_refused(word):
    known = [Version("0.9"), Version("1.0"), Version("1.5.1")]
    looks_like_release(word)
    with contextlib.suppress(UsageError):
        read_spelling(word, "demo")
    with contextlib.suppress(UsageError):
        assert choose_release(word, known, (), "demo")[0] in known
