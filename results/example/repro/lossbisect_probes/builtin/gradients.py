"""One forward and backward pass of a causal language model on real text."""

from __future__ import annotations

from lossbisect_probes.builtin.exits import run
from lossbisect_probes.builtin.switches import Parser, read_switches, whole_number


def main() -> None:
    # Eval mode by default, because each attention kernel draws its dropout differently.
    parser = Parser(__doc__, mode="eval")
    parser.add_argument("--loss", choices=("cross-entropy", "mean-logits"), default="cross-entropy")
    parser.add_argument("--seq-len", type=whole_number(1), default=32, help="tokens in a row")
    parser.add_argument("--batch-size", type=whole_number(1), default=1)
    arguments = parser.parse_args()
    switches = read_switches(arguments)

    from lossbisect_probes.builtin.backward_pass import measure

    measure(switches, arguments.loss, arguments.batch_size, arguments.seq_len)


if __name__ == "__main__":
    run(main)
