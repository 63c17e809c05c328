"""A Llama-type checkpoint with a byte-level tokenizer loses its spaces."""

import json
import shutil
import tempfile
from pathlib import Path

import transformers
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

# A stand-in for the checkpoint: a byte-level tokenizer.json that is labelled as Llama's.
folder = Path(tempfile.mkdtemp())
shutil.copy(hf_hub_download("distilbert/distilgpt2", "tokenizer.json"), folder / "tokenizer.json")
(folder / "config.json").write_text(json.dumps({"model_type": "llama"}))
end = "<|endoftext|>"
(folder / "tokenizer_config.json").write_text(
    json.dumps(
        {
            "tokenizer_class": "LlamaTokenizerFast",
            "bos_token": end,
            "eos_token": end,
            "unk_token": None,
            "legacy": True,
        }
    )
)

tok = AutoTokenizer.from_pretrained(folder)
print(transformers.__version__, type(tok).__name__)
text = "The ferry leaves the harbour at nine."
ids = tok.encode(text, add_special_tokens=False)
print(ids)
print(repr(tok.decode(ids)))
print("round trip:", tok.decode(ids) == text)
