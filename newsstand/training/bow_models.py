"""Training of bag-of-words user models: L2-regularized pairwise logistic regression (LIBLINEAR)."""

import math

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from newsstand.models.user_models import UserModel
from newsstand.numeric.arrays import ArrayLike, StructuredArray
from newsstand.settings.training import UserModelSettings
from newsstand.training.options import TrainingOptions
from newsstand.training.pairwise_data import POSITION_COUNT, NegativeSampler, PairwiseDataset

_MAX_PAIRS = 300_000
_MAX_PAIR_WORDS = 8_000_000
"""Bounds the pair count times the words per article, and so the solver's time and memory."""


def fit_bow_model(
    model_class: type[UserModel],
    bow_matrix: ArrayLike,
    dataset: PairwiseDataset,
    sampler: NegativeSampler,
    settings: UserModelSettings,
    options: TrainingOptions,
) -> UserModel:
    """Return a model fitted on `bow_matrix`, shape (article_count, vocabulary_size).

    The relevance R is linear in the word weights α, so the pairwise loss is a logistic
    regression on u ⊙ (x₊ − x₋), with the user vector u computed at α = 1.
    """
    rng, vocabulary_size = options.make_rng(model_class.name), bow_matrix.shape[1]
    pairs = dataset.pairs[dataset.pairs["is_sampled"] != dataset.has_impressions]
    pairs = pairs[np.argsort(pairs["time"], kind="stable")[-_MAX_PAIRS:]]
    # An impression's pairs share their positive, so an even sample loses little.
    stride = math.ceil(np.diff(bow_matrix.indptr)[pairs["positive"]].sum() / _MAX_PAIR_WORDS) or 1
    pairs = pairs[::stride]
    pairs["weight"] *= stride
    sampler.resample_negatives(pairs, rng)
    design_matrix, pairs = _build_design_matrix(
        model_class(model_class.init_weights(bow_matrix, 0, rng)), bow_matrix, dataset, pairs
    )
    one_hot = sparse.eye_array(POSITION_COUNT, dtype=np.float32, format="csr")
    position_features = one_hot[pairs["positive_position"]] - one_hot[pairs["negative_position"]]
    # Averaged bag-of-words vectors have small entries. Unscaled, they would be over-regularized.
    scale = float(np.sqrt(np.mean(design_matrix.data**2))) if design_matrix.nnz else 1.0
    # Every second pair is negated, because LIBLINEAR requires two classes.
    signs = np.resize(np.array([1, -1], np.float32), len(pairs))
    features = sparse.hstack([design_matrix / scale, position_features], format="csr").multiply(
        signs[:, None]
    )
    regression = LogisticRegression(
        C=1 / settings.word_penalty,
        solver="liblinear",
        tol=1e-3,
        fit_intercept=False,
        random_state=options.seed,
    ).fit(sparse.csr_matrix(features), signs, pairs["weight"])
    options.on_progress(f"{model_class.name}: fitted on {len(pairs):,} pairs")
    alpha, position_bias = np.split(regression.coef_[0].astype(np.float32), [vocabulary_size])
    return model_class({"alpha": alpha / scale, "position_bias": position_bias})


def _build_design_matrix(
    model: UserModel, bow_matrix: ArrayLike, dataset: PairwiseDataset, pairs: StructuredArray
) -> tuple[ArrayLike, StructuredArray]:
    """Return u ⊙ (x₊ − x₋), shape (pair_count, vocabulary_size), and `pairs` in its row order."""
    blocks, block_pairs = [], []
    for batch in dataset.make_bptt_batches(pairs, batch_size=8, bptt_length=256):
        hidden_states = model.get_initial_states(len(batch[0].sequences.lengths))
        for chunk in batch:
            output_states = model.compute_states(hidden_states, bow_matrix, chunk.sequences)
            hidden_states = output_states[: len(hidden_states)]
            block = bow_matrix[chunk.pairs["positive"]] - bow_matrix[chunk.pairs["negative"]]
            output_indices = np.repeat(chunk.pair_outputs, np.diff(block.indptr))
            block.data *= model.compute_user_vectors(output_states)[output_indices, block.indices]
            block.eliminate_zeros()
            blocks.append(block)
            block_pairs.append(chunk.pairs)
    return sparse.vstack(blocks, format="csr"), np.concatenate(block_pairs)
