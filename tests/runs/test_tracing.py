"""What an inspected run records of the package's code."""

import json
import subprocess
import sys

LIBRARY = """def late(x):
    if x:
        return 1
    return 2

def early(a=1):
    for name, value in locals().items():
        pass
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
journal.summaries[0]()
print(json.dumps(events))
"""


def test_functions_come_in_the_order_of_their_first_calls_with_the_lines_that_ran(tmp_path):
    (tmp_path / "toy.py").write_text(LIBRARY)
    printed = subprocess.check_output([sys.executable, "-c", DRIVER], cwd=tmp_path)
    *calls, _, lines = json.loads(printed)
    assert [call["code"][0][2] for call in calls] == ["<module>", "early", "late"]
    assert [sorted(numbers) for _, numbers in lines["ran"]] == [[2, 4]]
