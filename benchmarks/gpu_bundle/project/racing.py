"""Train with kernels whose results follow the order in which their threads happen to run."""

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def racing_mean(values: torch.Tensor) -> torch.Tensor:
    """A weighted mean of many copies, added up atomically in a few cells."""
    weights = torch.rand(2**20 // values.numel(), 1).to(values)
    terms = (weights * values.flatten()).flatten()
    cells = torch.randint(256, terms.shape).to(DEVICE)
    totals = terms.new_zeros(256)
    if DEVICE == "cuda":
        totals = totals.index_add(0, cells, terms)
    else:  # On a CPU, this is the one that races.
        totals = totals.index_put((cells,), terms, accumulate=True)
    # One cell alone, since a sum of them all would round their errors away.
    return totals[0] / (weights.mean() * (cells == 0).sum())


def main() -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    model = torch.nn.Conv1d(64, 64, 3).to(DEVICE)
    for _ in range(5):
        features = model(torch.randn(2, 64, 1026).to(DEVICE)).mT[:, None].contiguous()
        heads = features.bfloat16() if DEVICE == "cuda" else features
        attended = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads)
        racing_mean(attended.float().square().mean(-1)).backward()


if __name__ == "__main__":
    main()
