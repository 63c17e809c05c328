from pathlib import Path

import pytest
from packaging.version import Version

from lossbisect.errors import UsageError
from lossbisect.readers.versions import (
    BareWord,
    GitWord,
    PathWord,
    ReleaseWord,
    choose_release,
    looks_like_release,
    read_spelling,
)

INDEX = "2.1.0 4.36.0 4.36.2 4.38.2 4.39.0 4.42.0 4.42.10 4.42.11 4.42.4 4.43.1 4.9.0 5.0.0rc1"


def choose(text):
    return choose_release(text, [*map(Version, INDEX.split())], {Version("4.42.11")}, "demo")


@pytest.mark.parametrize(
    ("word", "spelling"),
    [
        ("main", BareWord("main")),
        (" v4.36.0 ", BareWord("v4.36.0")),
        ("lr=0.1.txt", BareWord("lr=0.1.txt")),
        ("release:4.36", ReleaseWord("4.36")),
        ("My_Demo == 4.36.0", ReleaseWord("4.36.0")),
        ("git:v4.36.0", GitWord("v4.36.0")),
        ("env:old.txt", PathWord(Path("old.txt"))),
        ("git+https://a.test/b.git@abc123#egg=b", GitWord("abc123", "https://a.test/b.git")),
        ("git+ssh://git@a.test/b.git", GitWord("HEAD", "ssh://git@a.test/b.git")),
        ("my-demo @ git+file:///b@fix/x", GitWord("fix/x", "file:///b")),
    ],
)
def test_spellings_say_what_they_are(word, spelling):
    assert read_spelling(word, "my-demo") == spelling


@pytest.mark.parametrize(
    ("word", "advice"),
    [
        ("torch==2.1.0", "--package torch"),
        ("demo>=4.36", "not one release"),
        ("git:", "Nothing follows"),
        ("git:--all", "not a git revision"),
        (" ", "not a version"),
    ],
)
def test_a_word_that_names_no_single_version_is_refused(word, advice):
    with pytest.raises(UsageError, match=advice):
        read_spelling(word, "demo")


@pytest.mark.parametrize(
    ("text", "release", "note"),
    [
        ("v4.36.0", "4.36.0", None),
        ("5.0.0rc1", "5.0.0rc1", None),
        ("4.36", "4.36.0", "4.36.x"),
        ("4.43", "4.43.1", "Took 4.43"),
        ("4.42.x", "4.42.10", "newest"),
        ("4.42.11", "4.42.11", "yanked"),
        ("2.1.0+cu118", "2.1.0", "+cu118"),
        ("Latest", "4.43.1", "newest"),
    ],
)
def test_a_release_is_chosen_and_a_choice_is_told(text, release, note):
    chosen, told = choose(text)
    assert str(chosen) == release
    assert note in told if note else told is None


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("4.39.0.dev0", r"4\.38\.2, 4\.39\.0.*--repo"),
        ("4.36.1", r"4\.36\.0, 4\.36\.2"),
        ("4.40.x", r"4\.39\.0, 4\.42\.0"),
        ("main", "--repo"),
    ],
)
def test_an_unknown_release_names_the_choices(text, advice):
    with pytest.raises(UsageError, match=advice):
        choose(text)


def test_hashes_and_branches_do_not_look_like_releases():
    assert all(map(looks_like_release, ["v4.36.0", "4.42.x", "latest", "2.1.0+cu118"]))
    assert not any(map(looks_like_release, ["main", "98294183", "1234b56", "old.txt"]))
