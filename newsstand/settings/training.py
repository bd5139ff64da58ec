"""Hyperparameters. The defaults measured best; `PAPER_PRESET` has the published values."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from newsstand.settings.section import Count, NonNegative, Positive, SettingsSection

ModelName = Literal["bow", "bow-ave", "bow-dec", "average", "decay", "rnn", "lstm", "gru"]
Objective = Literal["clicks", "reading_time", "unweighted"]
Probability = Annotated[float, Meta(ge=0, lt=1)]

ENGLISH_STATIC_MODEL = "minishlab/potion-base-8M"


class EncoderSettings(SettingsSection, frozen=True):
    """The `[encoder]` section."""

    pretrained: str = ""
    """A sentence encoder's Hugging Face name or directory. If empty, the autoencoder."""
    static: str = ENGLISH_STATIC_MODEL
    """A model2vec name or directory, joined to the autoencoder. If empty or `none`, no model."""
    dimensions: Annotated[int, Meta(ge=2, le=4096)] = 256
    """The size of the autoencoder's vectors. Static embeddings add half as many dimensions."""
    vocabulary: Count = 10_000
    """The vocabulary size; the most frequent words are kept."""
    labels: bool = True
    """Whether category and tags count as words."""
    noise: Probability = 0.3
    """p, the probability that training masks a word."""
    triplet_weight: NonNegative = 3
    """α, the weight of the triplet term. Above 25 words per article, it grows with the count."""
    learning_rate: Positive = 0.01
    """The learning rate of Adam."""
    epochs: Count = 8
    """The maximum number of epochs, each of up to 5,120 triplets."""


class UserModelSettings(SettingsSection, frozen=True):
    """The `[reader]` section, which configures the user models."""

    model: ModelName = "gru"
    """The user model used for serving."""
    others: tuple[ModelName, ...] = ("bow",)
    """Additional models to keep in each generation, for experiments and the blend."""
    memory: Count = 64
    """The size of the hidden state m in `gru` and `lstm`."""
    history_days: Positive = 28
    """How much of the log is trained on, and replayed into user states."""
    view_weight: NonNegative = 0.2
    """A plain read's weight relative to an impression. Without impressions, only reads count."""
    optimizer: Literal["adam", "rmsprop"] = "adam"
    """With Adam, each epoch's weights are averaged over its steps."""
    learning_rate: Positive = 0.006
    """The learning rate of the optimizer."""
    dropout: Probability = 0.2
    """The dropout rate on the user vector u, in training."""
    batch: Count = 32
    """The number of users per batch."""
    batches: Count = 150
    """With more batches than this in an epoch, the batch size grows, up to eightfold."""
    span: Count = 48
    """The length of truncated backpropagation through time, in reads."""
    epochs: Count = 8
    """The maximum number of epochs."""
    word_penalty: Positive = 10
    """The L2 penalty of the bag-of-words models: LIBLINEAR's 1/C."""
    sample_size: Count = 1_500_000
    """Training samples the users of a log with more reads and displayed articles than this."""


class BlendSettings(SettingsSection, frozen=True):
    """The `[blend]` section."""

    objective: Objective = "clicks"
    """How dwell time weights a click, in the blends and the user models: `clicks` discounts
    bounces, `reading_time` is proportional to dwell time, and `unweighted` ignores it."""
    trees: Count = 300
    """The number of boosted trees."""
    leaves: Annotated[int, Meta(ge=2, le=64)] = 32
    """The maximum number of leaves per tree."""
    lists_a_leaf: Count = 400
    """A small log gets smaller trees: one leaf per this many impressions, and at least four."""
    shrinkage: Positive = 0.065
    """The learning rate. Above 40,000 impressions it grows with their square root."""
    sampling: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """The fraction of rows sampled for each tree."""
    feature_sampling: Annotated[float, Meta(gt=0, le=1)] = 0.4
    """The fraction of columns sampled for each tree."""
    groups: tuple[str, ...] = ()
    """Feature groups to use. If empty, backward elimination chooses them."""
    probe_lists: Count = 120_000
    """The maximum number of impressions that the blends are fitted and validated on."""


LIGHT_PRESET: dict[str, dict[str, Any]] = {
    "encoder": {"static": "", "dimensions": 64, "epochs": 4},
    "reader": {"memory": 32, "epochs": 4},
    "blend": {
        "trees": 60,
        "lists_a_leaf": 50,
        "shrinkage": 0.07,
        "feature_sampling": 0.6,
        "groups": ["freshness", "popularity", "click-through", "affinity", "shown", "gru"],
        "probe_lists": 1500,
    },
}
"""Small enough to train on a simulated log in seconds."""

PAPER_PRESET: dict[str, dict[str, Any]] = {
    "encoder": {
        "pretrained": "",
        "static": "",
        "dimensions": 500,
        "labels": False,
        "noise": 0.5,
        "triplet_weight": 50,
    },
    "reader": {
        "memory": 200,
        "history_days": 14,
        "view_weight": 0,
        "optimizer": "rmsprop",
        "learning_rate": 0.005,
        "dropout": 0,
        "batch": 20,
        "batches": 10**9,
        "span": 200,
    },
    "blend": {
        "objective": "unweighted",
        "trees": 200,
        "leaves": 20,
        "lists_a_leaf": 1,
        "shrinkage": 0.18,
        "sampling": 0.9,
        "feature_sampling": 1,
    },
}
