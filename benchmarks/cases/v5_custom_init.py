"""My own PreTrainedModel scores well, is saved and loaded again, and then scores at chance."""

import tempfile

import torch
from torch import nn
from transformers import PretrainedConfig, PreTrainedModel


class TaggerConfig(PretrainedConfig):
    model_type = "my-tagger"

    def __init__(self, width=16, **kwargs):
        self.width = width
        super().__init__(**kwargs)


class Tagger(PreTrainedModel):
    config_class = TaggerConfig

    def __init__(self, config):
        super().__init__(config)
        self.hidden = nn.Linear(config.width, 32)
        self.out = nn.Linear(32, 4)
        self.post_init()

    def _init_weights(self, module):
        if isinstance(module, nn.Linear):
            module.weight.data.normal_(0.0, 0.02)
            module.bias.data.zero_()

    def forward(self, x):
        return self.out(torch.relu(self.hidden(x)))


torch.manual_seed(0)
x = torch.randn(256, 16)
y = x[:, :4].argmax(1)
model = Tagger(TaggerConfig())
optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
for _ in range(30):
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def accuracy(m):
    with torch.no_grad():
        return (m(x).argmax(1) == y).float().mean().item()


print(f"accuracy before saving: {accuracy(model):.3f}")
with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder)
    again = Tagger.from_pretrained(folder)
    print(f"accuracy after loading: {accuracy(again):.3f}")
