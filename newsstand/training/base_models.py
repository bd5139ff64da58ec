"""Training of the base models that the blend combines: the encoder and the user models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from more_itertools import split_into

from newsstand.catalogue import Catalogue, EncodingTable
from newsstand.counters.table import CounterTable
from newsstand.data.impressions import extract_reads
from newsstand.data.interaction_log import InteractionLog
from newsstand.data.records import Article
from newsstand.errors import InvalidInputError
from newsstand.models.encoders.base import Encoder
from newsstand.models.encoders.sentence import SentenceEncoder, embed_articles
from newsstand.models.generation import Generation
from newsstand.models.label_priors import LabelPriors
from newsstand.models.projection import LowRankProjection
from newsstand.models.user_models import USER_MODELS, SequenceBatch, UserModel
from newsstand.numeric.arrays import FloatArray, concatenate_ranges
from newsstand.settings import Settings
from newsstand.text.hashed_tfidf import HashedTfidfVectorizer
from newsstand.text.tokenization import TokenizedArticle
from newsstand.text.vocabulary import Vocabulary, build_bow_matrix
from newsstand.training.attribute_selection import select_attributes
from newsstand.training.autoencoder import fit_autoencoder
from newsstand.training.bow_models import fit_bow_model
from newsstand.training.duplicate_threshold import (
    LATEST_ARTICLE_COUNT,
    OLDER_ARTICLE_COUNT,
    calibrate_threshold,
)
from newsstand.training.options import TrainingOptions
from newsstand.training.pairwise_data import (
    NegativeSampler,
    PairwiseDataset,
    build_pairwise_dataset,
)
from newsstand.training.projection import fit_projection
from newsstand.training.static_embeddings import StaticEmbeddingsError, join_static_embeddings
from newsstand.training.tag_vectors import add_tag_vectors
from newsstand.training.user_models import fit_user_model

_MAX_ENCODER_ARTICLES = 40_000
_MAX_SAMPLE_ARTICLES = 5000
_SENTENCE_VECTOR_SCALE = 4.0
_MAX_PROJECTION_USERS, _MAX_PROJECTION_READS, _MAX_PROJECTION_ARTICLES = 4000, 50, 30_000


def fit_encoder(
    articles: Sequence[Article], settings: Settings, options: TrainingOptions, notes: list[str]
) -> Generation:
    """Return a generation that can encode articles and has no user models yet.

    What became of `encoder.static` is appended to `notes`.
    """
    rng, encoder_settings = options.make_rng("articles"), settings.encoder
    articles = [
        articles[index] for index in np.sort(rng.permutation(len(articles))[:_MAX_ENCODER_ARTICLES])
    ]
    options.on_progress(f"Tokenizing {len(articles):,} articles")
    tokenized = [TokenizedArticle.from_article(article).intern_tokens() for article in articles]
    documents = [
        article.all_tokens if encoder_settings.labels else article.text_tokens
        for article in tokenized
    ]
    vocabulary = Vocabulary.fit(documents, encoder_settings.vocabulary)
    if not vocabulary.words:
        raise InvalidInputError("There are no articles with text to train on; import some first")
    encoder: Encoder
    if encoder_settings.pretrained:
        sample = [articles[index] for index in rng.permutation(len(articles))[:2000]]
        mean_vector = embed_articles(encoder_settings.pretrained, sample).mean(axis=0)
        encoder = SentenceEncoder(
            encoder_settings,
            {"centre": mean_vector, "scale": np.array([_SENTENCE_VECTOR_SCALE], np.float32)},
        )
    else:
        bow_matrix = build_bow_matrix(
            [vocabulary.get_indices(document) for document in documents], len(vocabulary)
        )
        encoder = fit_autoencoder(
            bow_matrix, [article.category for article in articles], encoder_settings, options
        )
        rows = rng.permutation(len(articles))[:_MAX_SAMPLE_ARTICLES]
        encoder = add_tag_vectors(encoder, vocabulary, bow_matrix[rows])
        if (name := encoder_settings.static) not in ("", "none"):
            try:
                encoder = join_static_embeddings(
                    encoder, [articles[row] for row in rows], bow_matrix[rows]
                )
                notes.append(f"Article vectors join the autoencoder with {name}.")
            except StaticEmbeddingsError as error:
                notes.append(
                    f"Article vectors are the autoencoder's alone: {name} {error}; "
                    "see encoder.static."
                )
    return Generation(
        preset=options.preset,
        vocabulary=vocabulary,
        lexical_vectorizer=HashedTfidfVectorizer.fit(
            [article.text_tokens for article in tokenized]
        ),
        encoder=encoder,
        semantic_weight=0.5 if encoder_settings.pretrained else 0.25,
    )


def with_duplicate_threshold(
    generation: Generation,
    articles: Sequence[Article],
    encodings: EncodingTable,
    settings: Settings,
    options: TrainingOptions,
) -> Generation:
    """Return a copy of `generation` whose `duplicate_threshold` is calibrated on `articles`."""
    rng, older_articles = options.make_rng("threshold"), articles[:-LATEST_ARTICLE_COUNT]
    older_sample = [
        older_articles[index]
        for index in rng.permutation(len(older_articles))[:OLDER_ARTICLE_COUNT]
    ]
    catalogue = Catalogue(generation, settings.feed, CounterTable())
    catalogue.add(
        [
            (article, encodings[article.id])
            for article in (*older_sample, *articles[-LATEST_ARTICLE_COUNT:])
        ]
    )
    return replace(generation, duplicate_threshold=calibrate_threshold(catalogue, rng))


class UserModelTrainer:
    """Fits user models on a log's pairwise dataset and article matrices, which it builds once."""

    def __init__(
        self,
        generation: Generation,
        log: InteractionLog,
        encodings: EncodingTable,
        settings: Settings,
    ) -> None:
        self._settings = settings.reader
        self.article_vectors: FloatArray = encodings.get_vectors(log.articles)
        self._bow_matrix = build_bow_matrix(
            [encodings[article.id].word_indices for article in log.articles],
            len(generation.vocabulary),
        )
        start_time = generation.history_start
        self.dataset: PairwiseDataset = build_pairwise_dataset(
            (
                (
                    [read for read in extract_reads(events) if read.time >= start_time],
                    [
                        impression
                        for impression in log.impressions_by_user[user_id]
                        if impression.time >= start_time
                    ],
                )
                for user_id, events in log.events_by_user.items()
            ),
            {article.id: row for row, article in enumerate(log.articles)},
            settings.blend.objective,
        )
        self._sampler = NegativeSampler(
            self.dataset,
            np.array([article.effective_published_at for article in log.articles]),
            generation.resolve_feed_settings(settings.feed).get_lifetime(),
        )
        reads = [log.articles[row] for row in self.dataset.rows.tolist()]
        # A blend that was fitted on the earlier selection depends on its order.
        attribute_names = list(generation.label_priors.attributes) or select_attributes(
            list(split_into(reads, self.dataset.lengths.tolist()))
        )
        self.label_priors = LabelPriors.from_reads(reads, attribute_names)

    def fit(self, name: str, options: TrainingOptions) -> UserModel:
        """Return the fitted user model `name`, or its initial weights if data is insufficient."""
        model_class = USER_MODELS[name]
        articles = self._bow_matrix if model_class.uses_bag_of_words else self.article_vectors
        if not self.dataset.has_enough_data:
            return model_class(
                model_class.init_weights(articles, self._settings.memory, options.make_rng(name))
            )
        fit_model = fit_bow_model if model_class.uses_bag_of_words else fit_user_model
        return fit_model(
            model_class, articles, self.dataset, self._sampler, self._settings, options
        )

    def with_user_models(
        self, generation: Generation, names: Sequence[str], options: TrainingOptions
    ) -> Generation:
        """Return `generation` with the user models `names`, and new priors and projection."""
        models = {name: self.fit(name, options) for name in dict.fromkeys(names)}
        return replace(
            generation,
            user_models=models,
            label_priors=self.label_priors,
            projection=self._fit_projection(models[generation.serving_model]),
        )

    def _fit_projection(self, model: UserModel) -> LowRankProjection | None:
        """Return a projection fitted on the latest user vectors and the latest articles."""
        users = np.flatnonzero(self.dataset.lengths)[:_MAX_PROJECTION_USERS]
        if model.uses_bag_of_words or not len(users):
            return None
        lengths = np.minimum(self.dataset.lengths[users], _MAX_PROJECTION_READS)
        rows = self.dataset.rows[
            concatenate_ranges(np.cumsum(self.dataset.lengths)[users] - lengths, lengths)
        ]
        sequences = SequenceBatch(rows, lengths, np.arange(len(users)), lengths)
        user_vectors = model.compute_user_vectors(
            model.compute_states(
                model.get_initial_states(len(users)), self.article_vectors, sequences
            )
        )
        return fit_projection(user_vectors, self.article_vectors[-_MAX_PROJECTION_ARTICLES:])
