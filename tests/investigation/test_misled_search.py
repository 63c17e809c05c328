from types import SimpleNamespace

from lossbisect.comparison.ratio import Ratio
from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate, Environment
from lossbisect.environments.pythons import own_python
from lossbisect.investigation.bisect import changes_along
from lossbisect.runs.model import WHOLE

EMPTY = Environment(own_python(), ())


def test_a_search_on_time_recovers_from_a_wrong_turn_of_its_cheap_test():
    def compare(good, bad, by_chance=()):
        apart = (good.label < "3" <= bad.label) or (good.label, bad.label) in by_chance
        return Verdict("diverged" if apart else "same", ratio=Ratio.of("seconds", [1, 1], [2, 3]))

    oracle = SimpleNamespace(has_begun=lambda *_: True, history={})
    oracle.begin = oracle.anticipate = lambda *_: None
    judge = SimpleNamespace(oracle=oracle, experiment=WHOLE, sought=None, alike=lambda *_: False)
    judge.compare = judge.confirm = compare
    judge.screen = lambda good, bad: compare(good, bad, by_chance=[("0", "2")])
    judge.shortened = lambda *_: judge
    line = [Candidate(str(number), EMPTY) for number in range(5)]
    assert [(one.bad.label, one.status) for one in changes_along(judge, line, "toy")] == [
        ("3", "found")
    ]
