"""Label masking counts tokens turn by turn, and the counts no longer add up."""

import json
import os
import tempfile

import sentencepiece as spm
from transformers import LlamaTokenizer

turns = [
    "USER: Name a colour. ASSISTANT: Green is a colour.</s>",
    "USER: Name a river. ASSISTANT: The Nile is a river.</s>",
    "USER: Name a fruit. ASSISTANT: A pear is a fruit.</s>",
]

# A stand-in for the checkpoint's tokenizer, with its "legacy": false.
folder = tempfile.mkdtemp()
spm.SentencePieceTrainer.train(
    sentence_iterator=iter([t.replace("</s>", "") for t in turns] * 50),
    model_prefix=os.path.join(folder, "tokenizer"),
    model_type="bpe",
    vocab_size=340,
    byte_fallback=True,
    remove_extra_whitespaces=False,
    minloglevel=2,
    num_threads=1,
)
with open(os.path.join(folder, "tokenizer_config.json"), "w") as f:
    json.dump({"legacy": False, "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}, f)
tok = LlamaTokenizer.from_pretrained(folder)

whole = len(tok("".join(turns)).input_ids)
counted = 1 + sum(len(tok(turn).input_ids) - 1 for turn in turns)
if counted != whole:
    print(f"WARNING: counted {counted} tokens, but the conversation has {whole}; it is dropped")
print("supervised tokens:", whole if counted == whole else 0)
