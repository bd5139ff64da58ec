"""Training of user models on the pairwise loss of Okura et al., section 4.1."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout, logsigmoid

from newsstand.models.user_models import UserModel
from newsstand.numeric.array_backend import Weights
from newsstand.numeric.arrays import FloatArray, StructuredArray
from newsstand.settings.training import UserModelSettings
from newsstand.training.loop import TORCH, TrainingLoop, to_parameters, to_tensor
from newsstand.training.options import TrainingOptions
from newsstand.training.pairwise_data import (
    POSITION_COUNT,
    BpttChunk,
    NegativeSampler,
    PairwiseDataset,
)
from newsstand.training.sampled_product import compute_sampled_products

_VALIDATION_FRACTION = 0.15
_VALIDATION_BATCH_SIZE = 256
_GRADIENT_CLIPPED_MODELS = ("rnn", "lstm")


def compute_pairwise_loss(
    user_vectors: Tensor, article_vectors: Tensor, chunk: BpttChunk, position_bias: Tensor
) -> Tensor:
    """Return the scalar − Σ log σ(R(u, s₊) − R(u, s₋) + B(p₊, p₋)) / (|P₊| |P₋|).

    `user_vectors` holds u for each output of `chunk`, shape (output_count, dimensions).
    B(p₊, p₋) is constrained to b(p₊) − b(p₋); a free B could lower the loss just by growing.
    """
    pairs = chunk.pairs
    rows = np.r_[pairs["positive"], pairs["negative"]]
    positions = np.r_[pairs["positive_position"], pairs["negative_position"]].astype(np.int64)
    scores = compute_sampled_products(
        user_vectors, article_vectors, np.tile(chunk.pair_outputs, 2), rows
    )
    positive_scores, negative_scores = (scores + TORCH.take_rows(position_bias, positions)).chunk(2)
    return -(
        to_tensor(pairs["weight"].copy()) * logsigmoid(positive_scores - negative_scores)
    ).sum()


def iter_chunk_losses(
    model: UserModel, article_vectors: Tensor, batch: list[BpttChunk], dropout_rate: float = 0
) -> Iterator[Tensor]:
    """Yield the loss of each chunk that has pairs, in one forward pass over a batch of users."""
    user_count = len(batch[0].sequences.lengths)
    hidden_states = model.get_initial_states(user_count)
    for chunk in batch:
        with torch.set_grad_enabled(torch.is_grad_enabled() and len(chunk.pairs) > 0):
            output_states = model.compute_states(hidden_states, article_vectors, chunk.sequences)
        hidden_states = output_states[:user_count].detach()
        if len(chunk.pairs):
            user_vectors = dropout(model.compute_user_vectors(output_states), dropout_rate)
            yield compute_pairwise_loss(
                user_vectors, article_vectors, chunk, model.weights["position_bias"]
            )


def fit_user_model(
    model_class: type[UserModel],
    article_vectors: FloatArray,
    dataset: PairwiseDataset,
    sampler: NegativeSampler,
    settings: UserModelSettings,
    options: TrainingOptions,
) -> UserModel:
    """Return a model fitted on `article_vectors`, shape (article_count, dimensions).

    The latest pairs are held out as the validation set for early stopping.
    """
    rng = options.make_rng(model_class.name)
    torch.manual_seed(options.seed)
    train_pairs, validation_pairs = _split_pairs(dataset, settings.view_weight)
    sampler.resample_negatives(validation_pairs, rng)
    user_count = len(np.unique(train_pairs["user"]))
    batch_size = int(np.clip(user_count // settings.batches, settings.batch, 8 * settings.batch))
    train_batches = dataset.make_bptt_batches(train_pairs, batch_size, settings.span)
    validation_batches = dataset.make_bptt_batches(
        validation_pairs, _VALIDATION_BATCH_SIZE, min(settings.span, 128)
    )

    weights = to_parameters(
        model_class.init_weights(article_vectors, settings.memory, rng)
        | {"position_bias": np.zeros(POSITION_COUNT, np.float32)}
    )
    article_tensor = to_tensor(article_vectors)

    def iter_batch_losses() -> Iterator[Tensor]:
        for index in rng.permutation(len(train_batches)):
            for chunk in train_batches[index]:
                sampler.resample_negatives(chunk.pairs, rng)
            for loss in iter_chunk_losses(
                model_class(weights, TORCH), article_tensor, train_batches[index], settings.dropout
            ):
                yield loss / batch_size

    def compute_validation_loss(epoch_weights: Weights) -> float:
        model = model_class(epoch_weights, TORCH)
        total_loss = sum(
            loss.item()
            for batch in validation_batches
            for loss in iter_chunk_losses(model, article_tensor, batch)
        )
        return total_loss / float(validation_pairs["weight"].sum())

    is_adam = settings.optimizer == "adam"
    optimizer = (
        torch.optim.AdamW(weights.values(), settings.learning_rate, fused=True)
        if is_adam
        # The paper specifies neither `alpha` nor `eps`. With torch's defaults, the paper's
        # learning rate overshoots in the first steps on all but very large logs.
        else torch.optim.RMSprop(weights.values(), settings.learning_rate, alpha=0.9, eps=0.3)
    )
    loop = TrainingLoop(
        model_class.name,
        weights,
        optimizer,
        settings.epochs,
        max_gradient_norm=1.0 if model_class.name in _GRADIENT_CLIPPED_MODELS else None,
        average_weights=is_adam,
    )
    return model_class(loop.run(iter_batch_losses, compute_validation_loss, options))


def _split_pairs(
    dataset: PairwiseDataset, view_weight: float
) -> tuple[StructuredArray, StructuredArray]:
    """Return the training pairs and the later validation pairs.

    Validation uses the pairs of logged impressions if there are enough, or else sampled pairs.
    """
    pairs = dataset.pairs
    is_eligible = pairs["is_sampled"] != dataset.has_impressions
    cutoff_time = np.quantile(pairs["time"][is_eligible], 1 - _VALIDATION_FRACTION, method="higher")
    train_pairs = pairs[pairs["time"] < cutoff_time]
    if dataset.has_impressions:
        train_pairs["weight"][train_pairs["is_sampled"]] *= view_weight
    return (
        train_pairs[train_pairs["weight"] > 0],
        pairs[is_eligible & (pairs["time"] >= cutoff_time)],
    )
