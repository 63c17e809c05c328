"""Check a data set's token ids against the size of the vocabulary."""

import json
import tempfile
from pathlib import Path

from transformers import GPT2Tokenizer

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "vocab.json").write_text(
        json.dumps({f"w{number}": number for number in range(50_000)})
    )
    Path(folder, "merges.txt").write_text("#version: 0.2\n")
    tokenizer = GPT2Tokenizer(f"{folder}/vocab.json", f"{folder}/merges.txt")

rows = [[number * 37 % 60_000] for number in range(2_000)]
print("rows in range:", sum(max(row) < len(tokenizer) for row in rows))
