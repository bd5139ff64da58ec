"""Experiment definitions, and stateless assignment of users to variants by a hash of the id."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct
from xxhash import xxh3_64_intdigest

from newsstand.data.requests import Ranking, RankingPolicy
from newsstand.data.validation import convert_fields
from newsstand.errors import InvalidInputError
from newsstand.timestamps import DAY

MAX_VARIANTS = 8

Name = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$(?!\n)",
        max_length=64,
        extra={
            "format": "a word that begins with a letter or digit, of at most 64 of those and _.-"
        },
    ),
]

_HASH_TO_PERCENT = 100 / 2**64


class Variant(Struct, frozen=True):
    """One arm of an experiment: a percentage of users, and their ranking policy."""

    name: str
    percent: float
    policy: RankingPolicy


class Experiment(Struct, frozen=True):
    """An A/B test. It is running while `stopped_at` is null."""

    name: str
    variants: tuple[Variant, ...]
    """The first is the control. Users outside the total percentage are not assigned."""
    started_at: float
    stopped_at: float | None = None
    seed: int = 0
    """The hash seed. It differs between experiments, which prevents carryover effects."""

    @property
    def required_models(self) -> set[str]:
        """The user models that the variants name explicitly."""
        return {variant.policy.model for variant in self.variants} - {""}

    @property
    def split_description(self) -> str:
        """The traffic split, as in "1% bow, 99% default"."""
        return ", ".join(f"{variant.percent:g}% {variant.name}" for variant in self.variants)

    def count_days(self, now: float) -> int:
        """Return the running time in days, rounded up, and at least 1."""
        return max(math.ceil(((self.stopped_at or now) - self.started_at) / DAY), 1)

    def get_variant(self, user_id: str) -> Variant | None:
        """Return the variant of `user_id`, or None if the user is outside the experiment."""
        percentile = xxh3_64_intdigest(user_id.encode(), self.seed) * _HASH_TO_PERCENT
        for variant in self.variants:
            percentile -= variant.percent
            if percentile < 0:
                return variant
        return None


class Assignment(NamedTuple):
    """The names of a user's experiment and variant, and the variant's policy."""

    experiment: str
    variant: str
    policy: RankingPolicy


class VariantInput(Struct, forbid_unknown_fields=True):
    """A variant to create. An empty `model` selects the active generation's serving model."""

    name: Name
    percent: Annotated[float, Meta(ge=0.01, le=100)]
    model: Annotated[str, Meta(max_length=64)] = ""
    ranking: Ranking = "blend"
    deduplicate: bool = True
    duplicate_threshold: Annotated[float, Meta(gt=0, le=1)] | None = None
    personalization: Annotated[float, Meta(ge=0, le=1)] | None = None

    def to_record(self) -> Variant:
        """Return the `Variant` to store."""
        policy = RankingPolicy(
            self.model,
            self.ranking,
            self.deduplicate,
            self.duplicate_threshold,
            self.personalization,
        )
        return Variant(self.name, self.percent, policy)


class ExperimentInput(Struct, forbid_unknown_fields=True):
    """An experiment to start. The first variant is the control; `percent` sums to 100 at most."""

    name: Name
    variants: Annotated[list[VariantInput], Meta(min_length=2, max_length=MAX_VARIANTS)]

    def to_record(self, now: float, seed: int) -> Experiment:
        """Return the validated `Experiment`, started at `now`."""
        ((name, count),) = Counter(variant.name for variant in self.variants).most_common(1)
        if count > 1:
            raise InvalidInputError(
                f"variants: name {name!r} occurs {count} times; names must be unique"
            )
        if (total := sum(variant.percent for variant in self.variants)) > 100 + 1e-9:
            raise InvalidInputError(
                f"variants: the percentages add up to {total:g}; the maximum is 100"
            )
        return Experiment(
            self.name, tuple(variant.to_record() for variant in self.variants), now, seed=seed
        )


def parse_experiment(name: str, variants: Sequence[object]) -> ExperimentInput:
    """Return the `ExperimentInput` for form or command-line values, converting strings."""
    variant_inputs = []
    for number, fields in enumerate(msgspec.to_builtins(variants), 1):
        try:
            variant_inputs.append(convert_fields(fields, VariantInput))
        except InvalidInputError as error:
            raise InvalidInputError(f"Variant {number}, {error}") from error
    return convert_fields(
        {"name": name, "variants": msgspec.to_builtins(variant_inputs)}, ExperimentInput
    )


def get_paper_variants(percent: float = 1.0) -> list[VariantInput]:
    """Return the paper's variants: a bag-of-words control on `percent`, and the default."""
    return [
        VariantInput("bow", percent, model="bow", ranking="relevance"),
        VariantInput("default", 100 - percent),
    ]
