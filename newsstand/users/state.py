"""A user's stored state, and its incremental update from events."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np
from more_itertools import chunked
from msgspec import Struct, field

from newsstand.data.records import Article, Event, event_sort_key, hash_article_id
from newsstand.models.encoding import ArticleEncoding
from newsstand.models.generation import Generation
from newsstand.models.topics import TOPIC_BATCH_SIZE, TopicModel
from newsstand.models.user_models import SequenceBatch
from newsstand.text.vocabulary import build_bow_matrix
from newsstand.users.profile import UserProfile, trim_oldest

# Bounds the working memory of a state update for histories of any length.
_MAX_STEPS_PER_BATCH = 128
_IMPRESSION_IDS_PER_READ = 50


class UserState(Struct, array_like=True, gc=False):
    """A user's profile and hidden states. Stored as an array: never reorder fields."""

    profile: UserProfile = field(default_factory=UserProfile)
    hidden_states: dict[str, bytes] = field(default_factory=dict)
    """By user model, the packed state after the reads since the generation's `history_start`."""
    last_event_key: tuple[float, str] = (0.0, "")
    """The time and id of the last applied view, click or dislike."""
    topic_codes: dict[int, bytes] = field(default_factory=dict)
    """The packed topic code of each of the latest reads, by `hash_article_id`, oldest first."""
    replay_cost: int = 0
    """The sum of `get_event_cost` over the applied events."""
    is_stale: bool = False
    """Whether a replay is under way, which no update may conflict with."""

    def can_append(self, events: Iterable[Event]) -> bool:
        """Return whether no event is late. A late event requires a replay of the history."""
        return not self.is_stale and all(
            not event.is_feedback or event_sort_key(event) > self.last_event_key for event in events
        )

    def pack(self) -> bytes:
        """Return the state as msgpack."""
        return msgspec.msgpack.encode(self)


_decode_state = msgspec.msgpack.Decoder(UserState).decode


def unpack_state(packed: bytes | None) -> UserState:
    """Return the decoded state, or an empty one if `packed` is None or empty."""
    return _decode_state(packed) if packed else UserState()


def get_event_cost(event: Event) -> int:
    """Return roughly how long `event` takes to apply, in units of one read."""
    return 1 + len(event.article_ids) // _IMPRESSION_IDS_PER_READ


def apply_events(
    generation: Generation,
    users: Sequence[tuple[UserState, Iterable[Event]]],
    articles: Mapping[str, Article],
    encodings: Mapping[str, ArticleEncoding],
) -> None:
    """Update each state in place with its sorted events.

    An article missing from `articles` or `encodings` does not change the hidden states.
    """
    pending: list[tuple[UserState, list[str]]] = []
    for state, events in users:
        read_ids = []
        for event in events:
            state.replay_cost += get_event_cost(event)
            is_counted_read = state.profile.apply_event(event, generation.history_start)
            if not event.is_feedback:
                continue
            state.last_event_key = event_sort_key(event)
            article = articles.get(event.article_ids[0])
            if article and event.time >= generation.history_start:
                if is_counted_read or event.type == "dislike":
                    state.profile.update_affinities(
                        article, generation.label_priors.attributes, liked=is_counted_read
                    )
                if is_counted_read and article.id in encodings:
                    read_ids.append(article.id)
        if read_ids and generation.user_models:
            pending.append((state, read_ids))
    if generation.topic_model and pending:
        _update_topic_codes(generation.topic_model, pending, articles, encodings)
    while pending:
        _update_hidden_states(
            generation, [(state, ids[:_MAX_STEPS_PER_BATCH]) for state, ids in pending], encodings
        )
        pending = [
            (state, ids[_MAX_STEPS_PER_BATCH:])
            for state, ids in pending
            if ids[_MAX_STEPS_PER_BATCH:]
        ]


def _update_topic_codes(
    model: TopicModel,
    users: list[tuple[UserState, list[str]]],
    articles: Mapping[str, Article],
    encodings: Mapping[str, ArticleEncoding],
) -> None:
    ids = list({id: None for _, read_ids in users for id in read_ids})
    entries = {}
    for batch in chunked(ids, TOPIC_BATCH_SIZE):
        codes = model.assign_topics(
            np.array([encodings[id].vector for id in batch]),
            [articles[id].category for id in batch],
        )
        for id, code in zip(batch, codes.view(f"V{codes.itemsize}").tolist(), strict=True):
            entries[id] = hash_article_id(id), code
    for state, read_ids in users:
        for key, code in map(entries.__getitem__, read_ids):
            state.topic_codes.pop(key, None)
            state.topic_codes[key] = code
        trim_oldest(state.topic_codes)


def _update_hidden_states(
    generation: Generation,
    users: list[tuple[UserState, list[str]]],
    encodings: Mapping[str, ArticleEncoding],
) -> None:
    rows: dict[str, int] = {}
    batch = SequenceBatch.from_sequences(
        [[rows.setdefault(id, len(rows)) for id in ids] for _, ids in users]
    )
    vectors = np.array([encodings[id].vector for id in rows])
    bags = build_bow_matrix([encodings[id].word_indices for id in rows], len(generation.vocabulary))
    for name, model in generation.user_models.items():
        previous_states = [state.hidden_states.get(name) for state, _ in users]
        updated_states = model.update_packed_states(
            previous_states, bags if model.uses_bag_of_words else vectors, batch
        )
        for (state, _), hidden_state in zip(users, updated_states, strict=True):
            state.hidden_states[name] = hidden_state
