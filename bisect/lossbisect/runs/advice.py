"""What to do about a run that failed, from the way in which it failed."""

from __future__ import annotations

import re

# Modules whose distribution is beyond doubt, and so may be installed unasked. Any other name could
# be a stranger's package on the index.
WELL_KNOWN = {
    **{
        name: name
        for name in """accelerate bitsandbytes datasets deepspeed diffusers einops evaluate h5py
        jinja2 joblib lightning matplotlib nltk numpy omegaconf optimum pandas peft psutil pyarrow
        pytest requests rich sacrebleu safetensors scipy seaborn sentencepiece tensorboard tiktoken
        timm tokenizers torch torchaudio torchmetrics torchvision tqdm transformers trl
        wandb""".split()  # noqa: SIM905
    },
    "huggingface_hub": "huggingface-hub",
    "pytorch_lightning": "pytorch-lightning",
    "sentence_transformers": "sentence-transformers",
    "rouge_score": "rouge-score",
    "sklearn": "scikit-learn",
    "skimage": "scikit-image",
    "hydra": "hydra-core",
    "dotenv": "python-dotenv",
    "PIL": "pillow",
    "yaml": "pyyaml",
}
# Each of these modules comes in several distributions.
_AMBIGUOUS = {"cv2": "opencv-python-headless", "faiss": "faiss-cpu", "onnxruntime": "onnxruntime"}
_MISSING = re.compile(
    r"No module named '?(\w+)'?(?:$|[^.\w'])|\b(\w+): (?:command )?not found$"
    r"|^ImportError: (?s:.*?)pip install (?:-U |--upgrade )?['\"`]?([\w-]+)(?![\w\[<>=-])"
)
_NEWER_TORCH = re.compile(
    r"(?i)(?:upgrade |requires? |needs? |because )(?:`?(?:py)?torch`?)"
    r"(?: version)?(?: ?>= ?| to at least v?| )(\d+\.\d+)(\.\d+)?"
)
_INSTEAD = ", in place of any other --with for torch."
_LACKING_IN_TORCH = re.compile(
    r"module 'torch[\w.]*' has no attr|cannot import name \S+ from 'torch"
)
_MISMATCH = re.compile(
    r"^(?:Import|ModuleNotFound)Error|module '[\w.]+' has no attribute|unexpected keyword argument"
)
_GATED = re.compile(r"GatedRepoError|gated repo|\b401 Client Error|make sure to pass a token")


def missing_distribution(cause: str) -> str | None:
    """The package that a failure asks for, if there is no doubt which it is."""
    name = _missing(cause)
    return WELL_KNOWN.get(name, name if name in WELL_KNOWN.values() else None)


def is_mismatch(cause: str) -> bool:
    """Whether code asks a package for something that this version of it lacks."""
    return bool(_MISMATCH.search(cause))


def _missing(cause: str) -> str:
    found = _MISSING.search(cause)
    return found[found.lastindex or 0] if found else ""


def advise(code: int, cause: str, ending: str) -> str:
    """`ending` is the end of the run's output. Empty if nothing particular can be said."""
    if too_old := _too_old(cause):
        return too_old
    if _LACKING_IN_TORCH.search(cause):
        return f"The torch that is held is probably too old. Give --with torch==VERSION{_INSTEAD}"
    if name := _missing(cause):
        if known := missing_distribution(cause) or _AMBIGUOUS.get(name):
            return f"{name} is missing. Add --with {known}."
        return (
            f"{name} is missing. Add its package with --with. If it is your own code, run from its "
            "project's folder, or add --env PYTHONPATH=FOLDER."
        )
    if _GATED.search(ending):
        return (
            "The model is gated or private, or its name is wrong. Accept its terms on its page, "
            "and set HF_TOKEN to a token of that account."
        )
    if cause.startswith("FileNotFoundError") or "No such file or directory" in cause:
        return (
            "The probe can't find a file. Its relative paths start from the folder that lossbisect "
            "is run in, or from a notebook's own. Change folder, or correct the path."
        )
    if cause.startswith("EOFError: EOF when reading a line"):
        return (
            "The script waits for something to be typed, and its runs have no keyboard. Replace "
            "`input()` with a constant or an argument."
        )
    if code == 2 and re.search(r"(?im)^usage: ", ending):
        return "The script refuses its arguments. Give them at the end, after `--`."
    # Last, since a warning may ask for a newer torch in a run that fails for another reason.
    return _too_old(ending)


def _too_old(text: str) -> str:
    """Only an exact version overrules the torch of an environment file, so no range is given."""
    if not (newer := _NEWER_TORCH.search(text)):
        return ""
    version = newer[1] + (newer[2] or ".0")
    return f"The torch that is held is too old. Give --with torch=={version} or later{_INSTEAD}"
