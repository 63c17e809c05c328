"""Faults with a known place, for `--wrap planted:NAME` on a GPT-NeoX model such as `tiny`."""

import os

import torch


def _alter(module, change):
    module.register_forward_hook(lambda _module, _inputs, output: change(output))


def _mlp(model):
    return model.base_model.layers[1].mlp


class _HalvedBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values):
        return values.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / 2


def wrong_backward(model):
    """A right forward pass. The error enters at `layers.1.mlp.dense_h_to_4h`."""
    _alter(_mlp(model).dense_h_to_4h, _HalvedBackward.apply)


def flipped_gradient(model):
    """Leaves the loss and the gradient's norm alone."""
    _mlp(model).dense_4h_to_h.weight.register_hook(torch.neg)


class _Shell(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, **inputs):
        return self.inner(**inputs)


def harmless_shell(model):
    """No fault, but every parameter gets a longer name."""
    return _Shell(model)


class _LeakyCache(_Shell):
    """Takes any one-token input for the next token of the call before."""

    past, seen = None, 0

    def forward(self, input_ids, attention_mask):
        if input_ids.shape[1] > 1:
            self.past, self.seen = None, 0
        self.seen += input_ids.shape[1]
        output = self.inner(
            input_ids=input_ids,
            attention_mask=attention_mask.new_ones(len(input_ids), self.seen),
            past_key_values=self.past,
            use_cache=True,
        )
        self.past = output.past_key_values
        return output


def leaky_cache(model):
    return _LeakyCache(model)


def drifting(model):
    """State in `layers.1.mlp` that no input resets."""
    calls = iter(range(10**9))
    _alter(_mlp(model), lambda output: output * (1 + next(calls) / 1000))


def dropout_left_on(model):
    _alter(_mlp(model), lambda output: torch.nn.functional.dropout(output, 0.1, training=True))


def noisy(model):
    """Noise in `layers.1.mlp` that no seed governs, as from a race in a kernel."""
    _alter(_mlp(model), lambda output: output * (1 + int.from_bytes(os.urandom(2), "big") / 1e8))
