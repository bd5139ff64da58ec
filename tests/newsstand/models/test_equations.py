"""Compare the models with NumPy reference implementations of the paper's equations."""

import numpy as np
import pytest
import torch
from scipy import sparse

from newsstand.data.impressions import Impression
from newsstand.data.records import Event
from newsstand.models.encoders.autoencoder import Autoencoder
from newsstand.models.user_models import USER_MODELS, SequenceBatch
from newsstand.settings.training import EncoderSettings
from newsstand.training.autoencoder import TripletSampler, compute_triplet_loss
from newsstand.training.loop import TORCH, to_parameters, to_tensor
from newsstand.training.pairwise_data import POSITION_COUNT, build_pairwise_dataset
from newsstand.training.user_models import iter_chunk_losses

DIMENSIONS, HIDDEN_SIZE = 6, 4


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def compute_reference_user_vector(name, weights, read_vectors):
    """Return u after reading `read_vectors` in order."""
    if "alpha" in weights:
        if not len(read_vectors):
            return np.zeros(DIMENSIONS)
        if name == "bow":
            return weights["alpha"] * read_vectors.max(axis=0)
        beta = 0.9 if name in ("decay", "bow-dec") else 1
        decay = beta ** np.arange(len(read_vectors) - 1, -1, -1)
        return weights["alpha"] * (decay @ read_vectors) / decay.sum()
    return {"rnn": run_reference_rnn, "lstm": run_reference_lstm, "gru": run_reference_gru}[name](
        weights, read_vectors
    )


def run_reference_rnn(weights, read_vectors):
    u = weights["start"][0]
    for a in read_vectors:
        u = np.tanh(a @ weights["input"] + u @ weights["feedback"] + weights["bias"])
    return u


def run_reference_lstm(weights, read_vectors):
    u, m = np.split(weights["start"][0], [DIMENSIONS])
    gate_offsets = [HIDDEN_SIZE, 2 * HIDDEN_SIZE, 3 * HIDDEN_SIZE]
    (ai, af, ae, ao), (ui, uf, ue, uo) = (
        np.hsplit(weights["input"], gate_offsets),
        np.hsplit(weights["feedback"], gate_offsets),
    )
    (bi, bf, be, bo), (mi, mf) = (
        np.split(weights["bias"], gate_offsets),
        np.hsplit(weights["peephole"], 2),
    )
    for a in read_vectors:
        i = sigmoid(a @ ai + u @ ui + m @ mi + bi)
        f = sigmoid(a @ af + u @ uf + m @ mf + bf)
        e = np.tanh(a @ ae + u @ ue + be)
        m = i * e + f * m
        o = sigmoid(a @ ao + u @ uo + m @ weights["output_peephole"] + bo)
        u = o * np.tanh(m @ weights["output"] + weights["output_bias"])
    return u


def run_reference_gru(weights, read_vectors):
    m = weights["start"][0]
    (az, ar, ae), (bz, br, be) = np.hsplit(weights["input"], 3), np.split(weights["bias"], 3)
    mz, mr = np.hsplit(weights["gates"], 2)
    for a in read_vectors:
        z = sigmoid(a @ az + m @ mz + bz)
        r = sigmoid(a @ ar + m @ mr + br)
        e = np.tanh(a @ ae + (r * m) @ weights["candidate"] + be)
        m = z * e + (1 - z) * m
    return np.tanh(m @ weights["output"] + weights["output_bias"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sample_weights(name, rng):
    initial_weights = USER_MODELS[name].init_weights(np.eye(DIMENSIONS), HIDDEN_SIZE, rng)
    return {
        key: rng.normal(0, 0.6, array.shape).astype("f4") for key, array in initial_weights.items()
    }


def sample_articles(name, rng):
    if USER_MODELS[name].uses_bag_of_words:
        dense = (rng.random((12, DIMENSIONS)) < 0.3).astype("f4")
        return dense, sparse.csr_array(dense)
    dense = rng.normal(size=(12, DIMENSIONS)).astype("f4")
    return dense, dense


@pytest.mark.parametrize("name", USER_MODELS)
def test_user_vectors_match_reference_at_every_step(name, rng):
    weights, (dense, articles) = sample_weights(name, rng), sample_articles(name, rng)
    sequences = [rng.integers(12, size=length) for length in (3, 0, 9, 1, 9)]
    outputs = [
        (user, step) for user, sequence in enumerate(sequences) for step in range(len(sequence) + 1)
    ]
    batch = SequenceBatch(
        np.concatenate(sequences), np.array(list(map(len, sequences))), *np.array(outputs).T
    )
    model = USER_MODELS[name](weights)

    actual = model.compute_user_vectors(
        model.compute_states(model.get_initial_states(len(sequences)), articles, batch)
    )

    expected = [
        compute_reference_user_vector(name, weights, dense[sequences[user][:step]])
        for user, step in outputs
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("name", USER_MODELS)
def test_incremental_packed_updates_match_full_sequence(name, rng):
    weights, (dense, articles) = sample_weights(name, rng), sample_articles(name, rng)
    model, sequence, packed = USER_MODELS[name](weights), rng.integers(12, size=15), None
    for row in sequence:
        batch = SequenceBatch.from_sequences([[0, 1], [row]])
        _, packed = model.update_packed_states([None, packed], articles, batch)
    (actual,) = model.compute_user_vectors(model.unpack_state(packed)[None])
    np.testing.assert_allclose(
        actual, compute_reference_user_vector(name, weights, dense[sequence]), atol=1e-4
    )


@pytest.mark.parametrize("bptt_length", [3, 100])
@pytest.mark.parametrize(
    "name", [name for name, model_class in USER_MODELS.items() if not model_class.uses_bag_of_words]
)
def test_bptt_loss_matches_pairwise_loss_with_position_bias(name, bptt_length, rng):
    weights, (articles, _) = sample_weights(name, rng), sample_articles(name, rng)
    bias = rng.normal(size=POSITION_COUNT).astype("f4")
    users, expected = [], 0.0
    for length in (10, 0, 4):
        rows = rng.integers(12, size=length)
        reads = [Event(str(t), "view", "u", t, (str(row),)) for t, row in enumerate(rows)]
        impressions = []
        for step in range(length + 1):
            served_rows, is_ordered = rng.permutation(12)[:5], step % 3 > 0
            positive_positions = [1, 3] if step % 2 else [2]
            negative_positions = [
                position for position in range(5) if position not in positive_positions
            ]
            ids = list(map(str, served_rows))
            impressions.append(
                Impression(
                    "l",
                    "u",
                    step,
                    is_ordered,
                    ids,
                    ids,
                    range(5),
                    dict.fromkeys(ids[p] for p in positive_positions),
                )
            )
            r = articles[served_rows] @ compute_reference_user_vector(
                name, weights, articles[rows[:step]]
            )
            expected -= np.mean(
                [
                    np.log(sigmoid(r[p] - r[q] + is_ordered * (bias[p] - bias[q])))
                    for p in positive_positions
                    for q in negative_positions
                ]
            )
        users.append((reads, impressions))
    dataset = build_pairwise_dataset(users, {str(row): row for row in range(12)})
    model = USER_MODELS[name](to_parameters(weights | {"position_bias": bias}), TORCH)

    batches = dataset.make_bptt_batches(dataset.pairs[~dataset.pairs["is_sampled"]], 2, bptt_length)
    actual = sum(
        loss.item()
        for batch in batches
        for loss in iter_chunk_losses(model, to_tensor(articles), batch)
    )

    assert actual == pytest.approx(expected, rel=1e-4)


@pytest.fixture
def autoencoder_weights(rng):
    shapes = {
        "words": (10, DIMENSIONS),
        "bias": (DIMENSIONS,),
        "decoder": (DIMENSIONS, 10),
        "decoder_bias": (10,),
    }
    return {key: rng.normal(size=shape).astype("f4") for key, shape in shapes.items()}


def compute_reference_hidden_layer(weights, x):
    return sigmoid(x @ weights["words"] + weights["bias"]) - sigmoid(weights["bias"])


def test_autoencoder_scales_input_and_maps_empty_article_to_zero(autoencoder_weights, rng):
    x = (rng.random((5, 10)) < 0.4).astype("f4")
    x[2] = 0
    h = Autoencoder(EncoderSettings(noise=0.25), autoencoder_weights).encode(
        [], sparse.csr_array(x)
    )
    np.testing.assert_allclose(
        h, compute_reference_hidden_layer(autoencoder_weights, 0.75 * x), atol=1e-6
    )
    assert not h[2].any()


def test_triplet_loss_matches_reference(autoencoder_weights, rng):
    weights, x = autoencoder_weights, (rng.random((6, 10)) < 0.5).astype("f4")
    noisy = x * (rng.random(x.shape) > 0.3)
    h = compute_reference_hidden_layer(weights, noisy)
    y = sigmoid(h @ weights["decoder"] + weights["decoder_bias"])
    cross_entropy = -(x * np.log(y) + (1 - x) * np.log(1 - y)).sum()
    triplet_term = np.log(
        1 + np.exp(h[0] @ h[4] - h[0] @ h[2])
    )  # The second triplet has no categories.

    with torch.no_grad():
        actual = compute_triplet_loss(
            to_parameters(weights),
            sparse.csr_array(noisy),
            sparse.csr_array(x),
            np.array([True, False]),
            2.5,
        )

    assert actual.item() == pytest.approx(cross_entropy + 2.5 * triplet_term, rel=1e-5)


def test_triplet_positive_shares_anchor_category_and_negative_does_not(rng):
    categories = np.array(["b", "", "a", "c", "a", "", "b", "c"])
    rows, has_triplet = TripletSampler(categories.tolist(), rng).sample(300)
    anchor, positive, negative = categories[rows].reshape(3, -1)
    assert (has_triplet == (anchor != "")).all()
    assert (anchor == positive)[has_triplet].all()
    assert ((anchor != negative) & (negative != ""))[has_triplet].all()


@pytest.mark.parametrize("categories", [["", "", ""], ["a", "a", ""]])
def test_triplet_term_requires_two_categories(categories, rng):
    assert not TripletSampler(categories, rng).sample(50)[1].any()
