"""Ranks passages in a thread pool, prints a table as they finish, and writes JSON Lines."""

import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, as_completed

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

name = "cross-encoder/ms-marco-MiniLM-L6-v2"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForSequenceClassification.from_pretrained(name)
passages = ["At nine.", "The deck is wet.", "It leaves at nine each day.", "Tickets cost little."]
pairs = {text: tokenizer("When does it leave?", text, return_tensors="pt") for text in passages}


def rank(text):
    start = time.time()
    with torch.no_grad():
        return text, model(**pairs[text]).logits.item(), 1000 * (time.time() - start)


print(f"Job {uuid.uuid4()}\n| passage | relevance | ms |")
with ThreadPoolExecutor(2) as pool, open("ranked.jsonl", "w") as file:
    for done in as_completed([pool.submit(rank, text) for text in passages]):
        text, relevance, took = done.result()
        print(f"| {text:<30} | {relevance:8.3f} | {took:5.0f} |")
        print(json.dumps({"text": text, "relevance": relevance, "at": time.time()}), file=file)
