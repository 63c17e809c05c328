"""What a number's name says it is: a step, a metric, or nothing to compare."""

import re

Words = tuple[str, ...]


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_LOSS = _set("loss losses nll")
# No timing or setting is named for these, whereas `time_mean` and `memory_sum` occur.
_RESULTS = _LOSS | _set(
    "accuracy acc score reward rewards perplexity ppl error err mse mae rmse f1 auc bleu "
    "precision recall entropy kl wer cer ssim psnr"
)
_MEASURES = _RESULTS | _set("result norm gnorm checksum sum mean std value output logits cost")
# What a rate that is a result may be the rate of.
_OUTCOMES = _set("success failure win hit miss pass match accept acceptance positive negative")
# These make a timing of `time to compute loss`.
_SPENT = _set("to for in on of per took taken spent compute computing elapsed")
# These differ from run to run, or from release to release, with the computation unchanged.
_TIMINGS = _set(
    "time times timing timings timer timestamp ts runtime walltime wall elapsed duration took "
    "taken latency eta remaining clock dt sec secs second seconds ms millis us ns minute "
    "minutes mins hour hours speed throughput fps ips sps tps wps ups qps"
)
_INCIDENTAL = _TIMINGS | _set(
    "date mfu flops flos tflops gflops mem memory ram vram rss allocated reserved bytes kb mb gb "
    "kib mib gib usage util utilization pid port version versions scale scaler progress system"
)
# Counters, settings and packages, unless the name is a result's: `batch loss`, `error rate`.
_BOOKKEEPING = _set(
    "step steps iter iters iteration iterations it update updates epoch epochs batch batches "
    "num number count n size len length samples examples tokens params parameters trainable "
    "seed rank id idx index line lr rate eps epsilon momentum beta1 beta2 betas decay dropout p "
    "warmup temperature range theta factor threshold t s fwd bwd forward backward load loading "
    "data cpu gpu cuda cudnn nccl driver capability power python torch pytorch transformers "
    "accelerate numpy tokenizers peft optimum deepspeed release unnamed created relative"
)
_FACTORS = _set("weight coef coeff coefficient factor fn type")
_STEP_RANKS = {"step": 3, "update": 2, "iteration": 2, "iter": 2, "it": 1, "batch": 1}
_STEP_RANKS |= {"steps": 1, "updates": 1, "iterations": 1, "iters": 1}
_NOT_NOW = _set("max total num per every save logging log warmup accumulation last best of")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("eval", "evaluation", "val", "valid", "validation"), "eval")
_SYNONYMS = {"losses": "loss", "acc": "accuracy", "gradient": "grad"}
_CAMEL = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
_WORD = re.compile(r"[^\W_]+")
_RATE = re.compile(r"/\s?(?:s|it)\b", re.IGNORECASE)


def words_of(name: str) -> Words:
    return tuple(_WORD.findall(_CAMEL.sub(" ", _RATE.sub(" sec", name)).lower()))


def is_loss(words: Words) -> bool:
    return not _LOSS.isdisjoint(words)


def is_measure(words: Words) -> bool:
    """A name that is surely a metric's, even before a whole number or with no colon."""
    return bool(words) and (words[-1] in _MEASURES or is_loss(words))


def is_incidental(words: Words) -> bool:
    """Named like a timing or a use of memory. `loss_time` is, and `duration_loss` is not."""
    if _INCIDENTAL.isdisjoint(words):
        return False
    return words[-1] not in _RESULTS or not _SPENT.isdisjoint(words)


def split_of(word: str) -> str | None:
    """`train`, `eval` or `test`, for a word that names that part of the data."""
    return _SPLITS.get(word)


def step_rank(words: Words) -> int:
    """How surely this names the step: 0 for not at all. The highest in a row is taken."""
    if words[-1:] in (("idx",), ("id",), ("num",), ("number",), ("no",)):
        words = words[:-1]
    if not words or is_incidental(words) or not _NOT_NOW.isdisjoint(words[-2:]):
        return 0
    rank = _STEP_RANKS.get(words[-1], 0)
    if words[-1].endswith("s") and words[:-1] not in ((), ("global",)):
        return 0
    return rank + 3 if rank and "global" in words else rank


def metric_name(words: Words) -> str | None:
    """The one spelling of a metric, or None for a name that suggests no result."""
    if not words or words[0].isdigit() or is_incidental(words):
        return None
    if is_loss(words) and words[-1] in _FACTORS:
        return None
    is_rate = words[-1] == "rate" and not (_RESULTS | _OUTCOMES).isdisjoint(words)
    if not (is_measure(words) or is_rate or _BOOKKEEPING.isdisjoint(words)):
        return None
    if is_loss(words) and words[-1] == "step":
        words = words[:-1]
    splits = [_SPLITS[word] for word in words if word in _SPLITS]
    rest = [_SYNONYMS.get(word, word) for word in words if word not in _SPLITS]
    if not rest:
        return "_".join(words)
    return "_".join([split for split in splits[-1:] if split != "train"] + rest)
