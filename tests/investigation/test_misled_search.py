from dataclasses import replace

from in_memory import boundaries
from lossbisect import symptoms
from lossbisect.comparison.verdict import Verdict
from lossbisect.symptoms.base import Symptom


class Hasty(Symptom):
    """As with time, its quick comparison can take a small gap for the real one."""

    name = "hasty"
    quick_may_err = True

    def compare(self, seen):
        good, bad = (trace.series[0].values[0] for trace in seen.traces())
        verdict = Verdict("diverged" if bad > 1.5 * good else "same")
        return replace(verdict, relation="diverged") if seen.quick and bad > good else verdict


def test_a_search_recovers_from_a_wrong_turn_of_its_quick_comparison(memory, monkeypatch):
    monkeypatch.setattr(symptoms, "SYMPTOMS", [Hasty])
    result = memory.run([1.0, 1.0, 1.1, 2.0, 2.0], symptom="hasty")
    assert (result.status, boundaries(result)) == ("found", [("1.2", "1.3")])
