import pytest

from lossbisect.explanation.footprint import Footprint
from lossbisect.runs.model import Run

SOURCE = """
__version__ = "1.0"
SCALE = 2

class Model:
    # It is linear.
    def forward(self, x):
        return SCALE * x

    @staticmethod
    def save():
        return "here"
"""
TRACED = Run(imported=("toy.py",), executed=(("toy.py", 7, "forward"),))


@pytest.mark.parametrize(
    ("old", "new", "traced", "untraced"),
    [
        ('"1.0"', '"1.1"', True, True),
        ('"here"', '"there"', True, False),
        ("linear", "a line", True, False),
        ("@staticmethod", "def load(self): ...\n    @classmethod", True, False),
        ("SCALE * x", "SCALE + x", False, False),
        ("SCALE = 2", "SCALE = 3", False, False),
        ("class Model:", "class Model", False, False),
    ],
)
def test_only_what_the_probe_used_makes_two_releases_unlike(tmp_path, old, new, traced, untraced):
    for name, source in (("a", SOURCE), ("b", SOURCE.replace(old, new))):
        (tmp_path / name).mkdir()
        (tmp_path / name / "toy.py").write_text(source)
        (tmp_path / name / "unused.py").write_text(name)
    footprints = Footprint.of([TRACED]), Footprint.of([Run(imported=("toy.py",))])
    alike = [one.is_alike_in(tmp_path / "a", tmp_path / "b") for one in footprints]
    assert alike == [traced, untraced]


def test_nothing_is_alike_while_nothing_is_known(tmp_path):
    assert not Footprint.of([Run()]).is_alike_in(tmp_path, tmp_path)
