# This prints other numbers after an upgrade. It needs no download, no file and no GPU.
# Its data is made up, and the last digits vary with the processor.
#
# Before:
#   $ uv run --no-project --python 3.11 --with accelerate==0.25.0,huggingface-hub==0.19.4,numpy==1.26.2,torch==2.1.1,transformers==4.35.2 minimal.py
#   next random number: 0.3085821866989136
#
# After:
#   $ uv run --no-project --python 3.11 --with accelerate==0.25.0,huggingface-hub==0.19.4,numpy==1.26.2,torch==2.1.1,transformers==4.36.0 minimal.py
#   next random number: 0.8536906242370605

import tempfile

import torch
from transformers import AutoModel, GPTNeoXConfig, GPTNeoXForCausalLM

torch.manual_seed(0)
folder = tempfile.mkdtemp()

config = GPTNeoXConfig(
    vocab_size=64, hidden_size=32, num_hidden_layers=2, num_attention_heads=4,
    intermediate_size=64
)
saved = GPTNeoXForCausalLM(config)
saved.save_pretrained(folder)
model = AutoModel.from_pretrained(folder)
print("next random number:", torch.rand(1).item())
