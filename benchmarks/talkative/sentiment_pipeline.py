"""A pipeline, with the time that it took in whole seconds."""

import time

import transformers

print("transformers", transformers.__version__, "from", transformers.__file__)
start = time.time()
name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
classify = transformers.pipeline("text-classification", model=name)
print(f"Loaded in {time.time() - start:.0f} s")
for text in ("What a lovely morning.", "The soup was cold."):
    print(text, classify(text))
