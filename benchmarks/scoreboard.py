"""Run the real regressions under cases/, and score the answers.

python benchmarks/scoreboard.py [NAME ...] [--no-explain] [--no-advice] [--neighbours]

A case's `functions` are model-labelled from the two releases' diff. A proved set is a smallest
one and not the only one, so it is right if it holds any of them. Where none is proved although
the case has some, the score is "unproved".

Each fix.patch of a case about numbers or text is applied with `patch -p1`, and its script is run
without lossbisect.

With --clones, a folder that holds clones named accelerate, optimum and peft, the cases with a
known commit go on to it. Set LOSSBISECT_CACHE_DIR to an empty folder to count every run.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from plain_patch import check_patch

CASES = Path(__file__).parent / "cases"
COLUMNS = ("Case", "Score", "First bad", "Commit", "Kind", "Proved by swapping", "Runs")
COLUMNS += ("Undone in", "Setting", "Lines", "Patch, run plainly", "Runs for advice")
COLUMNS += ("minimal.py lines", "Runs of the job", "Runs of the script", "Seconds")


def bisect(case: dict[str, Any], out: Path, extra: list[str]) -> dict[str, Any]:
    command = [sys.executable, "-m", "lossbisect", "run", "--json", "--out", str(out), *extra]
    command += ["--package", case["package"], "--good", case["good"], "--bad", case["bad"]]
    command += ["--probe", case["script"], *(f"--with={pin}" for pin in case["pins"])]
    command += ["--symptom", case.get("symptom", "numbers")]
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.with_suffix(".log").open("w") as log:
        done = subprocess.run(
            [*command, "--", *case["args"]], cwd=CASES, stdout=subprocess.PIPE, stderr=log
        )
    result: dict[str, Any] = json.loads(done.stdout)
    return result


def score(case: dict[str, Any], result: dict[str, Any], commits: bool, explained: bool) -> str:
    if result["status"] == "no-change":
        return "wrong"
    if result["status"] != "found":
        return "no answer"
    answer = result["changes"][result["answer"]]
    # As when the script prints a class's name, and an earlier release renames the class.
    if answer["first_bad"] == case.get("harmless_before"):
        answer = result["changes"][-1]
    if (answer["last_good"], answer["first_bad"]) != (case["last_good"], case["first_bad"]):
        return "wrong"
    if answer["kind"] != "unknown" and case["kind"] not in (None, answer["kind"]):
        return "wrong"
    proved, true = set(answer["functions"]), set(case["functions"])
    if proved and true and not proved & true:
        return "wrong"
    named = [change["commit"][:8] for change in result["changes"] if change["commit"]]
    if commits and named != case["commits"]:
        return "wrong" if named else "no answer"
    return "unproved" if explained and true and not proved else "right"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--no-explain", action="store_true")
    parser.add_argument("--no-advice", action="store_true")
    parser.add_argument("--neighbours", action="store_true", help="Start from the true boundary.")
    parser.add_argument("--jobs", help="1 makes no run on a guess.")
    parser.add_argument("--dry-run", action="store_true", help="Only resolve each case's range.")
    parser.add_argument("--clones", type=Path)
    parser.add_argument("--out", type=Path, default=Path("results/scoreboard"))
    arguments = parser.parse_args()
    cases = json.loads((CASES / "cases.json").read_text())
    if unknown := set(arguments.names) - {case["name"] for case in cases}:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    totals: Counter[str] = Counter()
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for case in cases:
        if arguments.names and case["name"] not in arguments.names:
            continue
        if arguments.neighbours:
            case |= {"good": case["last_good"], "bad": case["first_bad"]}
        commits = bool(arguments.clones and case["commits"])
        extra = ["--no-explain"] * arguments.no_explain + ["--dry-run"] * arguments.dry_run
        extra += ["--no-advice"] * arguments.no_advice
        extra += ["--jobs", arguments.jobs] if arguments.jobs else []
        if commits:
            extra += ["--repo", str((arguments.clones / case["package"]).resolve())]
        started = time.monotonic()
        out = arguments.out.resolve() / case["name"]
        result = bisect(case, out, extra)
        seconds = round(time.monotonic() - started)
        mark = score(case, result, commits, explained=not arguments.no_explain)
        answer = {} if result["answer"] is None else result["changes"][result["answer"]]
        functions = [f"`{name.partition('::')[2]}`" for name in answer.get("functions", ())]
        few = int(0 < len(functions) <= 5)
        before = re.search(r"what to do .* after (\d+) runs", out.with_suffix(".log").read_text())
        of_the_job = result.get("runs", 0) - result.get("reduced_runs", 0)
        runs = int(before[1]) if before else of_the_job
        minimal = out / "repro" / "minimal.py"
        spans = (map(int, place.rpartition(":")[2].split("-")) for place in answer.get("lines", ()))
        patched = "not checked" if answer.get("patch") else ""
        if patched and "symptom" not in case:
            command = [str(CASES / case["script"]), *case["args"]]
            patched = check_patch(out, command, arguments.out.resolve())
        cells = (
            case["name"],
            mark,
            answer.get("first_bad", result["status"]),
            ", ".join(change["commit"][:8] for change in result["changes"] if change["commit"]),
            answer.get("kind", ""),
            ", ".join(functions) if few or not functions else f"{len(functions)} definitions",
            runs,
            answer.get("undone_in") or "",
            f"`{answer['setting']}`" if answer.get("setting") else "",
            sum(last - first + 1 for first, last in spans) or "",
            patched,
            of_the_job - runs,
            len(minimal.read_text().splitlines()) if minimal.exists() else "",
            of_the_job,
            result.get("reduced_runs", 0),
            seconds,
        )
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        totals.update({mark: 1, "few": few, "runs": runs, "seconds": seconds})
        totals["minimal"] += minimal.exists()
    print(
        f"\n{totals['right']} right, {totals['unproved']} right but unproved, "
        f"{totals['wrong']} wrong, {totals['no answer']} no answer; "
        f"{totals['few']} proved to five functions or fewer; "
        f"{totals['minimal']} with a minimal script; "
        f"{totals['runs']} runs before the advice; {totals['seconds']} seconds in all."
    )
    return 1 if totals["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
