"""Online linear regression that adds float32 losses to a Python float."""

import numpy as np

rng = np.random.RandomState(0)
xs = rng.randn(4000).astype(np.float32)
ys = (3 * xs + rng.randn(4000)).astype(np.float32)
w, lr = np.float32(0), np.float32(0.0005)
for step in range(1, 6):
    total = 0.0
    for x, y in zip(xs, ys, strict=True):
        error = w * x - y
        total += error * error
        w -= lr * error * x
    print(f"step {step} loss: {float(total) / len(xs)!r}")
