"""A loop of its own, with a progress bar, timings, memory figures and a CSV of its metrics."""

import csv
import resource
import time

import torch
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer

name = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
print(model)
batch = tokenizer(["a short walk", "a long way home"], padding=True, return_tensors="pt")
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
with open("metrics.csv", "w", newline="") as file:
    table = csv.writer(file)
    table.writerow(["step", "loss", "seconds"])
    for step in (bar := tqdm(range(4), desc="Training")):
        start = time.perf_counter()
        loss = model(**batch).last_hidden_state[:, 0].pow(2).mean()
        loss.backward()
        optimizer.step()
        bar.set_postfix(loss=loss.item())
        table.writerow([step, loss.item(), time.perf_counter() - start])
        tqdm.write(f"step {step}: loss {loss.item():.4f} in {time.perf_counter() - start:.1f}s")
print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")
