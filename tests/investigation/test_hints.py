"""What the releases' files say only orders a search."""

from toys import scaled

READS_DATA = """
from pathlib import Path

def loss(step):
    return float((Path(__file__).parent / "scale.txt").read_text()) / (step + 0.3)
"""


def ran(done):
    return [entry["label"] for entry in done.result["timeline"] if entry["state"] == "tested"]


def test_releases_that_change_nothing_imported_are_passed_over(index, bisect_toy):
    index.history(
        {"toy/__init__.py": scaled(1 + (minor >= 21)), "toy/unused.py": f"MINOR = {minor}"}
        for minor in range(33)
    )
    done = bisect_toy("1.0", "1.32", "--no-explain")
    assert done.boundaries == [("1.20", "1.21")]
    assert (ran(done), done.result["runs"]) == (["1.0", "1.20", "1.21", "1.32"], 4)


def test_a_change_in_a_data_file_is_found_although_the_code_changes_elsewhere(index, bisect_toy):
    index.history(
        {
            "toy/__init__.py": f"{READS_DATA}INNOCENT = {minor >= 12}",
            "toy/scale.txt": str(1 + (minor >= 5)),
        }
        for minor in range(17)
    )
    done = bisect_toy("1.0", "1.16", "--no-explain")
    assert done.boundaries == [("1.4", "1.5")]
    assert "1.12" in ran(done)
