import gzip

import pytest

from lossbisect.errors import UsageError
from lossbisect.readers.text import read_text

TEXT = "café run\nloss: 0.5\n"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding",
    [
        *("utf-8", "utf-8-sig", "cp1252"),
        *(f"utf-{width}{order}" for width in (16, 32) for order in ("", "-le", "-be")),
    ],
)
def test_any_encoding_and_line_end_gives_the_same_text(tmp_path, encoding, end):
    path = tmp_path / "a.log"
    path.write_bytes(TEXT.replace("\n", end).encode(encoding))
    assert read_text(path, 1000) == TEXT


def test_a_cut_character_does_not_change_the_encoding(tmp_path):
    path = tmp_path / "a.log"
    path.write_bytes("███".encode() + "█".encode()[:2])
    assert read_text(path, 1000).startswith("███")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"x" * 101, "larger than"), (gzip.compress(b"loss: 1", mtime=0), "not a text file")],
)
def test_large_and_binary_files_are_refused(tmp_path, content, cause):
    path = tmp_path / "a.log"
    path.write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        read_text(path, 100)


def test_folders_and_missing_files_are_refused(tmp_path):
    with pytest.raises(UsageError, match="is a folder"):
        read_text(tmp_path, 100)
    with pytest.raises(UsageError, match="doesn't exist"):
        read_text(tmp_path / "gone", 100)
