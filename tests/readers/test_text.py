import gzip

import pytest

from lossbisect.errors import UsageError
from lossbisect.readers.logs import read_log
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", ["é", "ÄÖÜ ÉÈ;loss\n", "\x1b[Aloss: 0.5\x1b[A\n", "\b" * 40 + "██ 模型 loss: 0.5\n"]
)
def test_short_files_and_terminal_codes_do_not_change_the_encoding(tmp_path, encoding, text):
    path = tmp_path / "a.log"
    path.write_bytes(text.encode(encoding))
    assert read_text(path, 1000) == text


def test_an_empty_file_is_empty_text_with_no_warning(tmp_path, caplog):
    (tmp_path / "a.log").touch()
    assert (read_text(tmp_path / "a.log", 1000), caplog.text) == ("", "")


def test_a_cut_character_in_a_progress_bar_loses_no_number(tmp_path):
    bar = f"10%|{'█' * 200}▏| 1/10 [00:01<00:09, 1.0it/s, loss=0.9]\n".encode()
    path = tmp_path / "a.log"
    path.write_bytes(bar + b"step 1 loss: 0.5\n" + bar[:6])
    assert [series.values for series in read_log(path).trace.series] == [(0.5,)]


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
