"""Point-in-time replay of an interaction log through the serving code."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, zip_longest
from operator import attrgetter

from more_itertools import chunked, map_reduce
from msgspec import structs

from newsstand.catalogue import CandidatePool, Catalogue, EncodingTable
from newsstand.catalogue.pool import POOL_TTL_SECONDS
from newsstand.counters.aggregator import CounterAggregator
from newsstand.counters.table import COUNTER_WINDOW_SECONDS
from newsstand.data.impressions import Impression
from newsstand.data.interaction_log import InteractionLog
from newsstand.data.records import Article, hash_article_id
from newsstand.models.generation import Generation
from newsstand.settings.feed import FeedSettings
from newsstand.stories.clusterer import link_stories
from newsstand.users.context import UserContext
from newsstand.users.state import apply_events, unpack_state

_ARTICLE_BATCH_SIZE = 1000
_IMPRESSION_BATCH_SIZE = 1024
_POOL_ROWS_PER_TTL = 5000


class Replay:
    """Yields (impression, user), with user state and counters built from strictly earlier events.

    `impressions` must be in time order. A replay with `counters_from` shares the counters of
    that other replay, so the two must be iterated in lockstep, the other one first.
    """

    def __init__(
        self,
        generation: Generation,
        log: InteractionLog,
        encodings: EncodingTable,
        settings: FeedSettings,
        impressions: Sequence[Impression],
        counters_from: "Replay | None" = None,
    ) -> None:
        start_time = impressions[0].time
        self._generation, self._encodings = generation, encodings
        self._log, self._impressions = log, impressions
        self._articles_by_id = articles_by_id = {article.id: article for article in log.articles}
        self._counters: CounterAggregator = (
            counters_from._counters
            if counters_from
            else CounterAggregator(lambda ids: {id: None for id in ids if id in articles_by_id})
        )
        self._counter_events = (
            () if counters_from else log.stream_events(start_time - COUNTER_WINDOW_SECONDS)
        )
        self._packed_states: dict[str, bytes] = {}
        self._applied_event_counts = Counter[str]()

        first_served_at = {
            article_id: impression.time
            for impression in reversed(impressions)
            for article_id in impression.served_ids
        }
        self.catalogue = Catalogue(generation, settings, self._counters, lambda _: encodings.table)
        # Withdrawals are ignored: they have no timestamp, and most are later than the impressions.
        articles = link_stories(
            structs.replace(article, withdrawn=False) if article.withdrawn else article
            for article in log.articles
            if article.id in first_served_at
            or article.effective_published_at > start_time - settings.max_servable_age
            or (article.expires_at or 0) > start_time
        )
        for batch in chunked(articles, _ARTICLE_BATCH_SIZE):
            self.catalogue.add([(article, encodings[article.id]) for article in batch])
        # A served id with no article still has counters, so it can be ranked. It is never live.
        placeholders = [
            Article(article_id, "", expires_at=0, received_at=time)
            for article_id, time in first_served_at.items()
            if article_id not in self._articles_by_id
        ]
        self.catalogue.add(
            [(article, generation.make_placeholder_encoding(article)) for article in placeholders]
        )
        self._pool = CandidatePool.from_catalogue(self.catalogue, start_time)

    def __iter__(self) -> Iterator[tuple[Impression, UserContext]]:
        # Events are grouped by the index of the first impression after them.
        times = [impression.time for impression in self._impressions]
        event_groups = groupby(self._counter_events, lambda event: bisect_right(times, event.time))
        pending_index, pending_events = next(event_groups, (None, ()))
        batches = chunked(self._impressions, _IMPRESSION_BATCH_SIZE)
        users = chain.from_iterable(map(self._load_users, batches))
        for index, impression in enumerate(self._impressions):
            if index == pending_index:
                self._counters.add_events(pending_events)
                pending_index, pending_events = next(event_groups, (None, ()))
            yield impression, next(users)

    def get_pool(self, impression: Impression) -> CandidatePool:
        """Return the pool at the current impression, which as in serving may be slightly old.

        A large pool lasts longer, so that the cost per impression does not grow with its size.
        """
        ttl_seconds = POOL_TTL_SECONDS * max(len(self._pool) / _POOL_ROWS_PER_TTL, 1)
        self._pool = self._pool.renew(impression.time, ttl_seconds)
        return self._pool

    def get_rows(self, article_ids: Iterable[str]) -> list[int]:
        """Return the catalogue row of each article id."""
        return [
            self.catalogue.row_by_key[hash_article_id(article_id)] for article_id in article_ids
        ]

    def _load_users(self, impressions: Sequence[Impression]) -> Iterator[UserContext]:
        """Yield each impression's user. States do not depend on counters, so they run ahead."""
        indices_by_user = map_reduce(range(len(impressions)), lambda i: impressions[i].user_id)
        packed_states = [b""] * len(impressions)
        # Update n holds the nth impression of each user.
        for padded_indices in zip_longest(*indices_by_user.values()):
            indices = [index for index in padded_indices if index is not None]
            self._update_user_states([impressions[index] for index in indices])
            for index in indices:
                packed_states[index] = self._packed_states[impressions[index].user_id]
        return (UserContext(self._generation, unpack_state(state)) for state in packed_states)

    def _update_user_states(self, impressions: Sequence[Impression]) -> None:
        """Apply each user's remaining events before the time of that user's one impression."""
        updates = {}
        for impression in impressions:
            user_id = impression.user_id
            events, start = self._log.events_by_user[user_id], self._applied_event_counts[user_id]
            end = bisect_left(events, impression.time, lo=start, key=attrgetter("time"))
            updates[user_id] = unpack_state(self._packed_states.get(user_id)), events[start:end]
            self._applied_event_counts[user_id] = end
        apply_events(
            self._generation, list(updates.values()), self._articles_by_id, self._encodings
        )
        self._packed_states |= {user_id: state.pack() for user_id, (state, _) in updates.items()}
