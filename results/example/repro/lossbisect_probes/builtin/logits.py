"""Forward passes of a causal language model, repeated and reordered within one process."""

from __future__ import annotations

import dataclasses
import json

from lossbisect_probes.builtin.exits import run
from lossbisect_probes.builtin.switches import Parser, artifacts_folder, read_switches, whole_number


def main() -> None:
    parser = Parser(__doc__, mode="eval")
    parser.add_argument("--seq-len", type=whole_number(1), default=16, help="tokens in a row")
    parser.add_argument("--batch-size", type=whole_number(1), default=1)
    arguments = parser.parse_args()
    switches = read_switches(arguments)

    from lossbisect_probes.builtin.forward_passes import measure

    finding = measure(switches, arguments.batch_size, arguments.seq_len)
    print(f"{finding.verdict}: {finding.detail}")
    if finding.module:
        print(f"first module that differs: {finding.module}")
    if folder := artifacts_folder():
        record = {"format": 1, **dataclasses.asdict(finding)}
        (folder / "repeat.json").write_text(json.dumps(record))


if __name__ == "__main__":
    run(main)
