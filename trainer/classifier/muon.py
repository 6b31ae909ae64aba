"""Muon, Keller Jordan's optimizer for hidden layers: it steps along the orthogonalised momentum.

torch.optim.Muon takes no convolutions, and computes in bf16, which most CPUs only emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch

# A quintic that pushes every singular value towards 1 as fast as it can, at the price of never quite settling.
LINEAR, CUBIC, QUINTIC = 3.4445, -4.7750, 2.0315
ITERATIONS = 4
MOMENTUM = 0.6


class Muon(torch.optim.Optimizer):
    """For weights that a normalisation follows. Their size then does not matter, and is held fixed."""

    # GradScaler then hands over `grad_scale` and `found_inf`, instead of waiting for the GPU to look at them.
    _step_supports_amp_scaling = True

    def __init__(self, weights: Iterable[torch.Tensor], lr: float) -> None:
        super().__init__(weights, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        scale, overflowed = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        for group in self.param_groups:
            for weight in group["params"]:
                gradient = weight.grad
                if scale is not None and overflowed is not None:
                    gradient = torch.where(overflowed > 0, 0, gradient / scale)
                if weight not in self.state:
                    self.state[weight] = {"momentum": torch.zeros_like(weight)}
                momentum = self.state[weight]["momentum"].mul_(MOMENTUM).add_(gradient)
                direction = orthogonalise(gradient.add(momentum, alpha=MOMENTUM).flatten(1))
                weight.mul_(len(weight) ** 0.5 / weight.norm()).sub_(direction.reshape(weight.shape), alpha=group["lr"])


def orthogonalise(matrix: torch.Tensor) -> torch.Tensor:
    """Newton-Schulz iteration, done on the small Gram matrix so that the wide one is multiplied only twice."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    gram, product = matrix @ matrix.T, None
    for remaining in reversed(range(ITERATIONS)):
        factor = torch.addmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC)
        factor.diagonal().add_(LINEAR)
        product = factor if product is None else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    assert product is not None
    return product @ matrix
