"""Serialization of a generation as safetensors files: arrays and a JSON header, never a pickle."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
import numpy as np
import safetensors.numpy
from msgspec import Struct, field
from xxhash import xxh3_64_intdigest

from newsstand.errors import CorruptDataError, UnsupportedFormatError
from newsstand.models.blend import BlendModel, BlendSet
from newsstand.models.encoders.autoencoder import Autoencoder
from newsstand.models.encoders.sentence import SentenceEncoder
from newsstand.models.encoders.static import JoinedEncoder
from newsstand.models.generation import Generation
from newsstand.models.label_priors import LabelPriors
from newsstand.models.latent_factors import LatentFactorMap
from newsstand.models.projection import CoarseQuantizer, LowRankProjection
from newsstand.models.topics import TopicModel
from newsstand.models.user_models import USER_MODELS
from newsstand.numeric.array_backend import Weights
from newsstand.settings.training import EncoderSettings
from newsstand.text.hashed_tfidf import HashedTfidfVectorizer
from newsstand.text.vocabulary import Vocabulary

FORMAT_VERSION = 2
"""Version 2 adds only optional parts, such as topics, so version 1 loads unchanged."""

Header = TypeVar("Header")


class _ModelsHeader(Struct):
    id: str
    preset: str
    words: list[str]
    encoder: dict[str, Any]
    models: list[str]
    serving_model: str
    history_start: float
    trained_until: float
    semantic_weight: float = field(name="semantic_share")
    duplicate_threshold: float
    latent_factor_maps: list[str] = field(name="descriptions")
    label_priors: LabelPriors = field(default_factory=LabelPriors)


class _BlendsHeader(Struct):
    version: str
    trained_until: float
    blends: dict[str, tuple[tuple[str, ...], str]]
    """By task: the feature groups, and the trees in LightGBM's text format."""


def dump_models(generation: Generation) -> bytes:
    """Return the model file's bytes. The blends have a separate file and version."""
    assert generation.encoder, "cannot serialize a generation that has no encoder"
    components = {name: model.weights for name, model in generation.user_models.items()}
    for name, factor_map in generation.latent_factor_maps.items():
        components[name] = {
            "article_map": factor_map.article_map,
            "article_offset": factor_map.article_offset,
            "reader_map": factor_map.user_map,
            "reader_offset": factor_map.user_offset,
        }
    components["encoder"] = generation.encoder.weights
    components["lexicon"] = {"rarity": generation.lexical_vectorizer.idf}
    if projection := generation.projection:
        components["sketch"] = {
            "readers": projection.user_basis,
            "articles": projection.article_basis,
        }
        if quantizer := projection.quantizer:
            components["sketch"]["centroids"] = quantizer.centroids
            components["sketch"]["probe"] = np.array([quantizer.probe_size, quantizer.sample_size])
    if topic_model := generation.topic_model:
        components["topic_model"] = {
            "mean": topic_model.mean_vector,
            "categories": topic_model.category_hashes,
            "centroids": topic_model.centroids,
            "prior": topic_model.prior,
        }
    header = _ModelsHeader(
        generation.id,
        generation.preset,
        generation.vocabulary.words,
        msgspec.to_builtins(generation.encoder.settings),
        list(generation.user_models),
        generation.serving_model,
        generation.history_start,
        generation.trained_until,
        generation.semantic_weight,
        generation.duplicate_threshold,
        list(generation.latent_factor_maps),
        generation.label_priors,
    )
    return _serialize_file(header, components)


def load_models(data: bytes) -> Generation:
    """Return the generation in a model file, without blends."""
    header, components = _deserialize_file(data, _ModelsHeader)
    settings = msgspec.convert(header.encoder, EncoderSettings)
    encoder_class = (
        SentenceEncoder
        if settings.pretrained
        else JoinedEncoder
        if "static_tokens" in components["encoder"]
        else Autoencoder
    )
    projection, topics = components.get("sketch"), components.get("topic_model")
    return Generation(
        id=header.id,
        preset=header.preset,
        vocabulary=Vocabulary(header.words),
        lexical_vectorizer=HashedTfidfVectorizer(components["lexicon"]["rarity"]),
        encoder=encoder_class(settings, components["encoder"]),
        user_models={name: USER_MODELS[name](components[name]) for name in header.models},
        serving_model=header.serving_model,
        history_start=header.history_start,
        trained_until=header.trained_until,
        semantic_weight=header.semantic_weight,
        duplicate_threshold=header.duplicate_threshold,
        projection=_load_projection(projection) if projection else None,
        topic_model=TopicModel(
            topics["mean"], topics["categories"], topics["centroids"], topics["prior"]
        )
        if topics
        else None,
        label_priors=header.label_priors,
        latent_factor_maps={
            name: LatentFactorMap(
                article_map=components[name]["article_map"],
                article_offset=components[name]["article_offset"],
                user_map=components[name]["reader_map"],
                user_offset=components[name]["reader_offset"],
            )
            for name in header.latent_factor_maps
        },
    )


def _load_projection(weights: Weights) -> LowRankProjection:
    quantizer = None
    if "centroids" in weights:
        quantizer = CoarseQuantizer(weights["centroids"], *weights["probe"].tolist())
    return LowRankProjection(weights["readers"], weights["articles"], quantizer)


def dump_blends(blends: BlendSet) -> bytes:
    """Return the blend file's bytes."""
    entries = {task: (blend.groups, blend.trees) for task, blend in blends.by_task.items()}
    return _serialize_file(_BlendsHeader(blends.version, blends.trained_until, entries), {})


def load_blends(data: bytes) -> BlendSet:
    """Return the blends in a blend file."""
    header, _ = _deserialize_file(data, _BlendsHeader)
    return BlendSet(
        header.version,
        header.trained_until,
        {task: BlendModel(groups, trees) for task, (groups, trees) in header.blends.items()},
    )


def _serialize_file(header: Struct, components: Mapping[str, Weights]) -> bytes:
    arrays = {
        f"{component}/{name}": np.ascontiguousarray(array)
        for component, weights in components.items()
        for name, array in weights.items()
    }
    arrays["file/header"] = np.frombuffer(msgspec.json.encode(header), np.uint8)
    arrays["file/format"] = np.array([FORMAT_VERSION])
    return safetensors.numpy.save(arrays | {"checksum": _compute_checksum(arrays)})


def _deserialize_file(data: bytes, schema: type[Header]) -> tuple[Header, dict[str, Weights]]:
    try:
        arrays = safetensors.numpy.load(data)
        (version,), checksum = arrays["file/format"], arrays.pop("checksum")
    except (safetensors.SafetensorError, KeyError) as error:
        raise CorruptDataError(
            "the file is damaged (invalid safetensors data); train again, or roll back"
        ) from error
    if version > FORMAT_VERSION:
        raise UnsupportedFormatError(
            f"the file has format {version}, and this Newsstand reads up to {FORMAT_VERSION}; "
            "upgrade Newsstand"
        )
    if checksum != _compute_checksum(arrays):
        raise CorruptDataError("the file is damaged (checksum mismatch); train again, or roll back")
    components: dict[str, Weights] = {}
    for path, array in arrays.items():
        component, name = path.split("/")
        components.setdefault(component, {})[name] = array
    return msgspec.json.decode(components["file"]["header"].tobytes(), type=schema), components


def _compute_checksum(arrays: Weights) -> Any:
    content = b"".join(name.encode() + arrays[name].tobytes() for name in sorted(arrays))
    return np.array([xxh3_64_intdigest(content)], np.uint64)
