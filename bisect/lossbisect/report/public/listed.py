"""The words that may be published: our own, and those that everyone in the field uses."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A pin doesn't say whether its package is public, so only these and the accused ones are named.
PACKAGES = _words(
    """python torch torchvision torchaudio torchao triton xformers flash-attn bitsandbytes
    deepspeed liger-kernel unsloth vllm lightning pytorch-lightning torchmetrics timm einops
    transformers tokenizers safetensors accelerate peft trl optimum diffusers datasets evaluate
    sentence-transformers sentencepiece tiktoken huggingface-hub kernels jax jaxlib flax tensorflow
    keras onnx onnxruntime numpy scipy pandas pyarrow scikit-learn pillow protobuf fsspec jinja2
    packaging pydantic regex requests setuptools sympy xgboost lightgbm"""
)
# Nor does an address say whether its repository is public. Those of these owners on GitHub are.
REPOSITORY_OWNERS = _words("huggingface pytorch numpy deepspeedai lightning-ai")

# A metric's name has one of the first kind of word, and any number of the second.
MEASURES = _words(
    """loss nll norm accuracy perplexity ppl reward rewards logits logps entropy kl mse mae rmse
    f1 auc bleu rouge wer cer precision recall lr grad"""
)
QUALIFIERS = _words(
    """printed train eval test val valid validation final total mean avg std min max weight change
    gradient projection token chosen rejected margin margins accuracies policy epoch step batch"""
)

# The parts of a module's path, and torch's own classes.
MODULES = _words(
    """model base_model module transformer encoder decoder layer layers h blocks embeddings
    embed_tokens embed_in embed_out wte wpe rotary_emb attn attention self_attn query key value
    q_proj k_proj v_proj o_proj query_key_value c_attn c_proj c_fc mlp dense gate_proj up_proj
    down_proj norm ln_1 ln_2 ln_f input_layernorm post_attention_layernorm head lm_head classifier
    score lora_A lora_B default weight bias logits Linear Embedding LayerNorm RMSNorm GroupNorm
    BatchNorm1d BatchNorm2d Dropout Conv1d Conv2d Conv1D MultiheadAttention LSTM GRU GELU ReLU SiLU
    Softmax Sequential CrossEntropyLoss MSELoss OutOfMemoryError"""
)

# Our own words in the name of a side, as in "hash seed 2" or "4.36.0 (next stack)".
LABELS = _words(
    "run repeat hash seed deterministic one a later call not installed absent with and next stack"
)
# Our own commands and options, and their fixed values.
COMMAND_WORDS = _words(
    """run scan compare repeat nightly --package --good --bad --from --to --probe --cmd --symptom
    --with --with-file --env --python --base --repo --device --metric --vary --across --json
    --full --exact --deterministic --no-explain --no-advice --no-reduce --max-steps --seeds --rtol
    --atol --times --threads --gpus-per-run latest auto cpu cuda numbers failure time memory"""
)
NUMERIC_OPTIONS = _words("--max-steps --seeds --rtol --atol --times --threads --gpus-per-run")

# The built-in probes' arguments, and the values of them that are no number.
SWITCHES = _words(
    """model dtype autocast attention sdpa-kernel wrap seed mode steps batch-size grad-accum
    seq-len lr gradient-checkpointing loss device"""
)
SWITCH_VALUES = _words(
    """float16 bfloat16 float32 float64 fp16 bf16 fp32 fp64 on off true false yes no none default
    eager sdpa flash_attention_2 math efficient flash cudnn bettertransformer deepspeed
    deepspeed-kernels compile train eval cross-entropy mean-logits auto cpu cuda cuda:0 cuda:1
    tiny"""
)
MODELS = _words("EleutherAI/pythia-14m EleutherAI/pythia-70m")

# The stored sentences that go in, as regular expressions. They leave room for no word but ours.
NUMBER = r"(?:[-+]?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?|nan|inf)"
# The part after a plus sign is free text, so only torch's own builds keep it.
VERSION = r"v?\d+(?:\.\d+)*(?:\.?(?:a|b|rc|post|dev)\d*)*(?:\+(?:cpu|xpu|cu\d+|rocm[\d.]+))?"
_OVER = r"over (the whole run|the first \d+ steps only)"
_OWN_DAY = r"(\. That was tried with the packages of its own day)?"
SENTENCES = (
    f"With the random streams aligned, the numbers (are identical|agree to rounding) {_OVER}",
    rf"The two compute different things: in float\d+ they still differ(, by {NUMBER})?",
    r"The difference remains when both sides run in float\d+, so it is not rounding",
    r"The (good|bad) side is nearer the float\d+ reference: the good side is off by up to "
    f"{NUMBER} and the bad side by {NUMBER}",
    "No torch model was seen, so rounding couldn't be measured: any difference counts",
    "Verdict: (carried state|noisy|unseeded)",
    f"Upgrading to {VERSION} brings the good numbers back(, rounding aside,)? {_OVER}{_OWN_DAY}",
    f"Upgrading doesn't help: {VERSION} still has it{_OWN_DAY}",
    rf"Upgrading doesn't help up to {VERSION}, which still has it\. "
    f"{VERSION} can't be tried with the same packages",
    f"On {VERSION}, `(loss|grad_norm)` is off from {VERSION}'s by up to {NUMBER}"
    rf"\. On {VERSION} it is off by up to {NUMBER}{_OWN_DAY}",
    f"On {VERSION}, `(loss|grad_norm)` is still off from {VERSION}'s by up to {NUMBER}{_OWN_DAY}",
    f"Upgrading to {VERSION} doesn't give all of {VERSION}'s results{_OWN_DAY}",
    "Nothing here shows which side is right: the change may be a bug fix",
    r"Runs were stopped after step \d+\. --full runs them whole",
)
