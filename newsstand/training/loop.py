"""The torch training loop, with early stopping, that all neural models share."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from newsstand.errors import NewsstandError
from newsstand.numeric.array_backend import ArrayBackend, Weights
from newsstand.numeric.arrays import ArrayLike
from newsstand.training.options import TrainingOptions

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class TrainingDivergedError(NewsstandError):
    """No epoch produced finite weights and a finite validation loss."""


def to_tensor(array: ArrayLike) -> Tensor:
    """Return `array` as a tensor on `DEVICE`, sharing its memory where possible."""
    return torch.as_tensor(array, device=DEVICE)


def _sparse_matmul(csr_matrix: ArrayLike, dense_matrix: Tensor) -> Tensor:
    return torch.nn.functional.embedding_bag(
        to_tensor(csr_matrix.indices).long(),
        dense_matrix,
        to_tensor(csr_matrix.indptr).long(),
        mode="sum",
        per_sample_weights=to_tensor(csr_matrix.data),
        include_last_offset=True,
    )


TORCH = ArrayBackend(
    from_numpy=to_tensor,
    sigmoid=torch.sigmoid,
    tanh=torch.tanh,
    concatenate=lambda tensors, axis: torch.cat(list(tensors), axis),
    split=torch.split,
    take_rows=lambda matrix, rows: matrix.index_select(0, to_tensor(rows)),
    sparse_matmul=_sparse_matmul,
)


def to_parameters(weights: Weights) -> dict[str, Tensor]:
    """Return copies of `weights` as tensors that require gradients."""
    return {name: to_tensor(array).clone().requires_grad_() for name, array in weights.items()}


@dataclass(frozen=True)
class TrainingLoop:
    """Optimizes `weights` in place until `max_epochs` or until validation loss stops improving."""

    model_name: str
    weights: dict[str, Tensor]
    optimizer: torch.optim.Optimizer
    max_epochs: int
    early_stopping_rounds: int = 2
    max_gradient_norm: float | None = None
    average_weights: bool = False

    def run(
        self,
        iter_batch_losses: Callable[[], Iterator[Tensor]],
        compute_validation_loss: Callable[[Weights], float],
        options: TrainingOptions,
    ) -> Weights:
        """Return the weights of the epoch with the lowest validation loss, as NumPy arrays.

        Each epoch calls `iter_batch_losses` once, and takes an optimizer step per loss.
        """
        best_weights: Weights | None = None
        best_loss, best_epoch = math.inf, 0
        for epoch in range(1, self.max_epochs + 1):
            epoch_weights = self._run_epoch(iter_batch_losses())
            with torch.no_grad():
                loss = compute_validation_loss(epoch_weights)
            options.on_progress(f"{self.model_name}: epoch {epoch}, validation loss {loss:.4f}")
            arrays = {name: weight.cpu().numpy() for name, weight in epoch_weights.items()}
            if not all(np.isfinite(array).all() for array in (loss, *arrays.values())):
                break
            if loss < best_loss:
                best_weights, best_loss, best_epoch = arrays, loss, epoch
            elif epoch - best_epoch >= self.early_stopping_rounds:
                break
        if best_weights is None:
            raise TrainingDivergedError(f"{self.model_name} diverged; lower its learning_rate")
        return best_weights

    def _run_epoch(self, losses: Iterator[Tensor]) -> Weights:
        """Return the final weights, or with `average_weights` their mean over the steps."""
        mean_weights = self._copy_weights()
        for step, loss in enumerate(losses, 1):
            self.optimizer.zero_grad()
            loss.backward()
            if self.max_gradient_norm:
                torch.nn.utils.clip_grad_norm_(self.weights.values(), self.max_gradient_norm)
            self.optimizer.step()
            if self.average_weights:
                for name, weight in self.weights.items():
                    mean_weights[name].lerp_(weight.detach(), 1 / step)
        return mean_weights if self.average_weights else self._copy_weights()

    def _copy_weights(self) -> dict[str, Tensor]:
        return {name: weight.detach().clone() for name, weight in self.weights.items()}
