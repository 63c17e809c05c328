"""What ranks print, without torch."""

import csv

RANK = """
import os, sys, time, lossbisect_probes, toy
rank = int(os.environ["RANK"])
lossbisect_probes.log("loss", 1.5 + rank)
for piece in ("accuracy: ", str(toy.ACCURACY if rank else 0.55), "\\n"):
    time.sleep(0.02)  # The two ranks' lines run into one another.
    sys.stdout.write(piece)
"""
LAUNCH = "for n in 0 1; do RANK=$n WORLD_SIZE=2 python train.py & done; wait"


def test_printed_numbers_are_compared_rank_by_rank(index, project, bisect_toy):
    for minor, accuracy in enumerate((0.91, 0.12)):
        index.release("toy", f"1.{minor}", f"ACCURACY = {accuracy}")
    (project / "train.py").write_text(RANK)
    done = bisect_toy("1.0", "1.1", "--no-explain", "--cmd", LAUNCH)
    assert (done.code, done.answer["metric"]) == (0, "printed:accuracy")
    with (done.out / "divergence.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == "printed:accuracy"]
    seen = {row["rank"]: (row["good"], row["bad"]) for row in rows}
    assert seen == {"0": ("0.55", "0.55"), "1": ("0.91", "0.12")}
