"""A new symptom is one class, and so is a new kind of candidate. `run` needs no other change."""

from dataclasses import dataclass, replace

import pytest

from lossbisect import symptoms
from lossbisect.commands.variants import held_candidate
from lossbisect.comparison.difference import Difference
from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate
from lossbisect.investigation.spaces import Line, Space
from lossbisect.investigation.stages import resolve
from lossbisect.symptoms.base import Symptom
from toys import TRAIN, scaled


class Warnings(Symptom):
    name = "warnings"

    def compare(self, seen):
        good, bad = (run.log.count("careful") for run in seen.runs())
        return Verdict("same" if good == bad else "diverged", Difference(steps_compared=1))

    def what_changes(self, change):
        return "the number of warnings changes"


@dataclass
class BatchSizes(Space):
    base: Candidate
    sizes: range

    @classmethod
    def between(cls, reader, good, bad):
        if not good.startswith("size:"):
            return None
        first, last = (int(word.removeprefix("size:")) for word in (good, bad))
        return cls(replace(held_candidate(reader.catalog), packages=()), range(first, last + 1))

    def planned(self):
        sizes = [replace(self.base, label=str(n), arguments=(str(n),)) for n in self.sizes]
        return Line(sizes, "batch size")


@pytest.fixture(autouse=True)
def extended(monkeypatch):
    monkeypatch.setattr(symptoms, "SYMPTOMS", [*symptoms.SYMPTOMS, Warnings])
    monkeypatch.setattr(resolve, "SPACES", [BatchSizes, *resolve.SPACES])


def test_a_new_symptom_is_searched_in_a_new_space(index, project, bisect_toy):
    index.history([1.0])
    script = f"import sys\nprint('careful' * (int(sys.argv[1]) > 40), file=sys.stderr){TRAIN}"
    (project / "train.py").write_text(script)
    result = bisect_toy("size:1", "size:64", "--symptom=warnings").result
    assert result["message"] == (
        "The cause is batch size: the number of warnings changes from 40 to 41."
    )
    assert (result["symptom"], result["runs"]) == ("warnings", 8)


def test_a_new_symptom_gets_its_function_and_its_patch(index, bisect_toy):
    warns = scaled(1.0).replace("    return", "    print('careful')\n    return")
    index.history([scaled(1.0), warns])
    answer = bisect_toy("1.0", "1.1", "--symptom=warnings").answer
    assert answer["functions"] == ["toy/__init__.py::loss"]
    assert "-    print('careful')" in answer["patch"]
