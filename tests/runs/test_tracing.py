"""What an inspected run records of the package's code."""

import json
import subprocess
import sys

from lossbisect.runs.journal import read_journal

LIBRARY = """def late(x):
    if x:
        return 1
    return 2

def early(a=1):
    for name, value in locals().items():
        pass

def is_odd(x):
    return x % 2 == 1

def sometimes(x):
    return x > 0 or None
"""
DRIVER = """
import json, os, types
from lossbisect_probes.recorder import imports
events = []
settings = types.SimpleNamespace(
    installed=(os.getcwd() + os.sep,), modules=["toy"], inspect=1, measure=""
)
journal = types.SimpleNamespace(
    settings=settings, summaries=[], write=lambda event, **facts: events.append(facts)
)
imports.trace_calls(journal)
import toy
toy.early(), toy.late(0), toy.early()
toy.is_odd(2), toy.sometimes(1), toy.sometimes(0)
journal.summaries[0]()
print(json.dumps(events))
"""


def test_functions_come_in_the_order_of_their_first_calls_with_the_lines_that_ran(tmp_path):
    (tmp_path / "toy.py").write_text(LIBRARY)
    printed = subprocess.check_output([sys.executable, "-c", DRIVER], cwd=tmp_path)
    *calls, _, lines, answers = json.loads(printed)
    assert [call["code"][0][2] for call in calls[:3]] == ["<module>", "early", "late"]
    assert [sorted(numbers) for _, numbers in lines["ran"]] == [[2, 4], [11], [14]]
    assert [given[2:] for given in answers["given"]] == [["is_odd", [False]]]


def test_each_fingerprint_is_told_how_many_functions_came_before_it(tmp_path):
    called = [{"event": "executed", "code": [["toy.py", 1, name]]} for name in "bab"]
    events = [called[0], {"event": "fingerprint"}, *called[1:]]
    (tmp_path / "1.jsonl").write_text("".join(f"{json.dumps(event)}\n" for event in events))
    journal = read_journal(tmp_path, tmp_path / "prints")
    assert list(journal.executed) == [("toy.py", 1, "b"), ("toy.py", 1, "a")]
    assert json.loads((tmp_path / "prints").read_text())["called"] == 1
