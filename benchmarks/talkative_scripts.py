"""Whether ordinary scripts that print a lot raise a false alarm between two real releases.

python benchmarks/talkative_scripts.py [--good 4.57.6] [--bad 5.1.0] [NAME ...]

Each script in talkative/ computes the same under both releases, while versions, paths, timings,
progress bars and notices differ. None may be accused.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import lossbisect

SCRIPTS = Path(__file__).with_name("talkative")


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--good", default="4.57.6")
    parser.add_argument("--bad", default="5.1.0")
    parser.add_argument("--torch", default="torch==2.13.0")
    parser.add_argument("names", nargs="*")
    asked = parser.parse_args()
    alarms = 0
    print("| Script | Answer | Runs | Set aside |\n|---|---|---|---|")
    for script in sorted(SCRIPTS.glob("*.py")):
        if asked.names and script.stem not in asked.names:
            continue
        options = lossbisect.Options(
            probe=script.name, folder=SCRIPTS, explain=False, threads=1, requirements=(asked.torch,)
        )
        result = lossbisect.compare(asked.good, asked.bad, options).result
        reasons = Counter(one.reason for one in result.set_aside)
        listed = ", ".join(f"{reason} {count}" for reason, count in reasons.items())
        answer = result.status if result.status == "same" else result.message
        print(f"| `{script.stem}` | {answer} | {result.runs} | {listed} |", flush=True)
        alarms += result.status != "same"
    return int(alarms > 0)


if __name__ == "__main__":
    sys.exit(main())
