"""The first draft of `minimal.py`: the job's calls into public libraries, written as a script.

The draft is made to be published, so it is built from a list of what may go in, and no line of
the job is copied: `words.py` has that list for names and strings, `sizes.py` for numbers, and
`data.py` makes up the tensors.
"""

# The libraries whose calls are recorded: each one's module, and the name that it is installed by.
LIBRARIES = {
    "accelerate": "accelerate",
    "diffusers": "diffusers",
    "lightgbm": "lightgbm",
    "optimum": "optimum",
    "peft": "peft",
    "sklearn": "scikit-learn",
    "timm": "timm",
    "torchmetrics": "torchmetrics",
    "transformers": "transformers",
    "trl": "trl",
    "xgboost": "xgboost",
}
# Among a run's artifacts: a JSON list of drafts, the one with the shortest inputs first.
DRAFTS_FILE = "drafts.json"
