"""Training of the denoising autoencoder with a triplet loss."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from newsstand.models.encoders.autoencoder import Autoencoder, compute_hidden_layer
from newsstand.numeric.array_backend import Weights
from newsstand.numeric.arrays import ArrayLike, BoolArray, IntArray
from newsstand.settings.training import EncoderSettings
from newsstand.training.loop import TORCH, TrainingLoop, to_parameters, to_tensor
from newsstand.training.options import TrainingOptions

_TRIPLETS_PER_BATCH = 64
_MAX_BATCHES_PER_EPOCH = 80
_VALIDATION_FRACTION = 0.05
_SHORT_TEXT_WORD_COUNT = 25


def compute_triplet_loss(
    weights: Weights, noisy: ArrayLike, clean: ArrayLike, is_labeled: BoolArray, alpha: float
) -> Tensor:
    """Return the reconstruction loss plus `alpha` times the triplet term, summed over triplets.

    `noisy` and `clean` have shape (3 * triplet_count, vocabulary_size): anchors, then positives,
    then negatives. The triplet term applies only where `is_labeled` is true.
    """
    hidden = compute_hidden_layer(weights, noisy, TORCH)
    logits = torch.addmm(weights["decoder_bias"], hidden, weights["decoder"])
    reconstruction_loss = binary_cross_entropy_with_logits(
        logits, to_tensor(clean.toarray()), reduction="sum"
    )
    anchors, positives, negatives = hidden.chunk(3)
    triplet_losses = softplus((anchors * negatives).sum(1) - (anchors * positives).sum(1))
    return reconstruction_loss + alpha * (triplet_losses * to_tensor(is_labeled)).sum()


def fit_autoencoder(
    bow_matrix: ArrayLike,
    categories: Sequence[str],
    settings: EncoderSettings,
    options: TrainingOptions,
) -> Autoencoder:
    """Return an autoencoder fitted on `bow_matrix`, shape (article_count, vocabulary_size).

    Rows must be sorted oldest first. The newest are the validation set for early stopping.
    """
    rng = options.make_rng("autoencoder")
    row_count = bow_matrix.shape[0]
    train_count = row_count - int(row_count * _VALIDATION_FRACTION)
    sampler = TripletSampler(categories[:train_count], rng)
    validation_rows = np.arange(train_count if train_count < row_count else 0, row_count)
    validation_indices, validation_is_labeled = TripletSampler(
        [categories[row] for row in validation_rows], rng
    ).sample(min(len(validation_rows), 300))
    # The reconstruction loss is a sum over words, so in long texts it would dominate the total.
    alpha = settings.triplet_weight * max(1, bow_matrix.nnz / row_count / _SHORT_TEXT_WORD_COUNT)
    weights = to_parameters(_init_weights(bow_matrix, settings.dimensions, rng))

    def iter_batch_losses() -> Iterator[Tensor]:
        for _ in range(min(_MAX_BATCHES_PER_EPOCH, math.ceil(train_count / _TRIPLETS_PER_BATCH))):
            rows, is_labeled = sampler.sample(_TRIPLETS_PER_BATCH)
            clean, noisy = bow_matrix[rows], bow_matrix[rows]
            noisy.data *= rng.random(noisy.nnz) >= settings.noise
            yield compute_triplet_loss(weights, noisy, clean, is_labeled, alpha) / len(is_labeled)

    def compute_validation_loss(epoch_weights: Weights) -> float:
        clean = bow_matrix[validation_rows[validation_indices]]
        loss = compute_triplet_loss(
            epoch_weights,
            clean * np.float32(1 - settings.noise),
            clean,
            validation_is_labeled,
            alpha,
        )
        return (loss / len(validation_is_labeled)).item()

    optimizer = torch.optim.Adam(weights.values(), settings.learning_rate, fused=True)
    best_weights = TrainingLoop("autoencoder", weights, optimizer, settings.epochs).run(
        iter_batch_losses, compute_validation_loss, options
    )
    return Autoencoder(settings, {name: best_weights[name] for name in ("words", "bias")})


class TripletSampler:
    """Samples an anchor article, a positive from its category and a negative from another."""

    def __init__(self, categories: Sequence[str], rng: np.random.Generator) -> None:
        names, self._category_codes = np.unique(np.array(categories, object), return_inverse=True)
        self._rows_by_category = np.argsort(self._category_codes, kind="stable")
        self._category_sizes = np.bincount(self._category_codes)
        self._category_starts = np.cumsum(self._category_sizes) - self._category_sizes
        # Articles with no category sort first, and are never the negative of a labeled triplet.
        self._unlabeled_count = self._category_sizes[0] if names[0] == "" else 0
        self._rng = rng

    def sample(self, count: int) -> tuple[IntArray, BoolArray]:
        """Return the rows, shape (3 * count,), and `is_labeled`, shape (count,).

        The rows are in the order that `compute_triplet_loss` expects. A triplet is labeled if its
        anchor has a category and another category exists.
        """
        anchors, fallbacks = self._rng.integers(len(self._category_codes), size=(2, count))
        codes = self._category_codes[anchors]
        starts, sizes = self._category_starts[codes], self._category_sizes[codes]
        negative_counts = len(self._category_codes) - self._unlabeled_count - sizes
        is_labeled = (starts >= self._unlabeled_count) & (negative_counts > 0)
        positives = starts + self._rng.integers(sizes)
        negatives = self._unlabeled_count + self._rng.integers(negative_counts.clip(min=1))
        negatives = np.where(is_labeled, negatives + sizes * (negatives >= starts), fallbacks)
        return np.r_[anchors, self._rows_by_category[np.r_[positives, negatives]]], is_labeled


def _init_weights(bow_matrix: ArrayLike, dimensions: int, rng: np.random.Generator) -> Weights:
    row_count, vocabulary_size = bow_matrix.shape
    frequencies = (bow_matrix.sum(axis=0) + 0.5) / (row_count + 1)
    weights = {
        "words": rng.normal(0, 0.02, (vocabulary_size, dimensions)),
        "bias": np.zeros(dimensions),
        "decoder": rng.normal(0, 0.02, (dimensions, vocabulary_size)),
        # With the bias at each word's log-odds, the hidden units need not learn word frequencies.
        "decoder_bias": np.log(frequencies / (1 - frequencies)),
    }
    return {name: array.astype(np.float32) for name, array in weights.items()}
