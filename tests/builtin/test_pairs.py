import pytest

from lossbisect_probes.builtin.exits import BadInput
from lossbisect_probes.builtin.pairs import SHIPPED_PAIRS, Pair, read_pairs

PAIRS = [Pair("Yes, café", "No"), Pair("Up", "Down; out")]
TABLE = 'chosen,rejected\n"Yes, café",No\nUp,Down; out\n'
ONE, TWO = '{"chosen": "Yes, café", "rejected": "No"}', '{"Chosen": "Up", "rejected": "Down; out"}'


@pytest.fixture
def read(tmp_path):
    def from_content(content):
        path = tmp_path / "pairs"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_pairs(path)

    return from_content


@pytest.mark.parametrize(
    "content",
    [
        *(TABLE.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le")),
        TABLE.replace("\n", "\r\n"),
        'My pairs;;\n\nid; Chosen ;REJECTED\n1;Yes, café;No\n;;\n2;Up;"Down; out"\n',
        "rejected\tchosen\nNo\tYes, café\nDown; out\tUp",
        f"{ONE}\n\n{TWO}\n".encode("utf-16"),
        f"```jsonl\n# Two pairs\n{ONE}\n{TWO}\n```",
        f"[\n{ONE},\n{TWO}]",
    ],
)
def test_the_same_pairs_are_read_however_they_were_saved(read, content):
    assert read(content) == PAIRS


def test_a_prompt_and_conversation_turns_become_part_of_the_text(read):
    line = '{"prompt": "Q?", "chosen": [{"content": "a"}, {"content": "b"}], "rejected": "c"}'
    assert read(line) == [Pair("Q? a\nb", "Q? c")]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "'chosen' and 'rejected'"),
        ("good,bad\na,b\n", "'chosen' and 'rejected'"),
        ("chosen,rejected\n", "no pairs"),
        ("chosen,rejected,chosen\na,b,c\n", "twice"),
        ("chosen,rejected\na,b\nc,\n", "line 3 has no 'rejected'"),
        ("chosen,rejected\nYes, please,No\n", "line 2 has more cells"),
        ("chosen,rejected,\nYes, please,No\n", "line 2 has more cells"),
        ('chosen,rejected\na,"b\nc,d\n', "badly quoted"),
        (f'{ONE}\n{{"chosen": oops}}', "line 2 is not valid JSON"),
        (f'{ONE}\n\n{{"chosen": {{}}, "rejected": "b"}}', "'chosen' on line 3 is not text"),
        ("chosen,rejected\n很好的回答,不好\n".encode("gbk"), "UTF-8"),
        (TABLE.encode("cp1252"), "CSV UTF-8"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
    ],
)
def test_bad_data_is_refused_with_its_cause(read, content, words):
    with pytest.raises(BadInput, match=words):
        read(content)


def test_the_shipped_pairs_fill_a_default_run_without_repeating():
    assert len(set(read_pairs(SHIPPED_PAIRS))) >= 20
