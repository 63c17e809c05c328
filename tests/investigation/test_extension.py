"""A new symptom is one criterion, and a new kind of candidate is one space."""

from dataclasses import replace

from lossbisect import Options
from lossbisect.commands.session import open_session
from lossbisect.commands.variants import held_candidate
from lossbisect.comparison.verdict import Verdict
from lossbisect.investigation import conclude
from lossbisect.investigation.check_ends import check_ends
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.spaces import Line, Space
from toys import TRAIN


def warnings(seen):
    """Two candidates agree if they warn equally often."""
    good, bad = (run.log.count("warning") for run in seen.runs())
    return Verdict("same" if good == bad else "diverged")


class BatchSizes(Space):
    def __init__(self, base, sizes):
        self.sizes = [replace(base, label=str(size), arguments=(str(size),)) for size in sizes]

    def planned(self):
        return Line(self.sizes, "batch size")


def test_a_toy_criterion_searches_a_toy_space(index, project):
    index.history([1.0])
    (project / "train.py").write_text(
        f"import sys\nprint('warning' * (int(sys.argv[1]) > 40)){TRAIN}"
    )
    with open_session("run", Options(package="toy", probe="train.py")) as session:
        space = BatchSizes(held_candidate(session.catalog), range(1, 65))
        line = space.planned()
        judge, ends = check_ends(Judge(session.oracle, warnings), *line.ends)
        result = conclude.result_of_search(space.search(judge.seeking(ends), line), ends)
        assert session.runner.started <= 8
    assert result.message == "The cause is batch size: the numbers change from 40 to 41."
