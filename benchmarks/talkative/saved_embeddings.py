"""Saves embeddings as an array, in a folder that is named for the hour."""

import json
import time
from pathlib import Path

import numpy
import torch
from transformers import AutoModel, AutoTokenizer

name = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
batch = tokenizer(["green tea", "black coffee"], padding=True, return_tensors="pt")
folder = Path(time.strftime("run-%Y%m%d-%H%M%S"))
folder.mkdir()
with torch.no_grad():
    numpy.save(folder / "embeddings.npy", model(**batch).last_hidden_state.mean(1).numpy())
(folder / "about.json").write_text(json.dumps({"model": name, "finished": time.ctime()}))
print("Saved to", folder.resolve())
