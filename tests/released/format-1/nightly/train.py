import toy
for step in range(1, 6):
    print(f"step {step} loss: {toy.loss(step)!r}")
