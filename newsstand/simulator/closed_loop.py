"""Closed-loop simulation: simulated users served by the real feed, on a simulated clock."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from more_itertools import map_reduce

from newsstand.catalogue import CandidatePool, Catalogue, EncodingTable
from newsstand.counters.aggregator import CounterAggregator
from newsstand.data.interaction_log import InteractionLog
from newsstand.data.records import Article, Event, ServedList, event_sort_key
from newsstand.data.requests import FeedRequest, RankingPolicy
from newsstand.models.generation import Generation
from newsstand.pipeline.feed import build_feed
from newsstand.settings.feed import FeedSettings
from newsstand.simulator.traffic import Page, SimulatedVisit, TrafficSimulator
from newsstand.stories.clusterer import link_stories
from newsstand.users.context import UserContext
from newsstand.users.state import UserState, apply_events


class ClosedLoop:
    """Applies each round's events before later rounds. A round sees only earlier events."""

    def __init__(self, articles: Sequence[Article], simulator: TrafficSimulator) -> None:
        """`articles` is in time order. A future one is not served before its publication time."""
        self._articles = {article.id: article for article in link_stories(articles)}
        self._simulator = simulator
        self._counters = CounterAggregator()
        self._pending_events: list[Event] = []
        self._applied_events: list[Event] = []
        self.served_lists: list[ServedList] = []
        self.activate(Generation(), FeedSettings())

    @property
    def events(self) -> list[Event]:
        """All simulated events, including those not yet applied to counters and user states."""
        return self._applied_events + self._pending_events

    def build_log(self, since: float = 0) -> InteractionLog:
        """Return the interaction log from `since` to the simulated present, for training."""
        now = self._simulator.now
        published_articles = (
            article for article in self._articles.values() if article.effective_published_at < now
        )
        events = [event for event in self.events if event.time >= since]
        return InteractionLog.from_events(
            published_articles,
            events,
            (served for served in self.served_lists if served.time >= since),
        )

    def run_logging_policy(self, until: float) -> None:
        """Advance the clock to `until`, serving the simulator's logging policy."""
        self._pending_events += self._simulator.browse(until)

    def activate(self, generation: Generation, settings: FeedSettings) -> None:
        """Serve `generation` from now on, rebuilding the catalogue and all user states."""
        self._generation = generation
        self._encodings = EncodingTable(generation, list(self._articles.values()))
        self._catalogue = Catalogue(generation, settings, self._counters)
        self._catalogue.add(
            [(article, self._encodings[id]) for id, article in self._articles.items()]
        )
        self._user_states: dict[str, UserState] = {}
        self._update_user_states(self._applied_events)

    def serve(self, until: float, get_policy: Callable[[str], RankingPolicy]) -> None:
        """Advance the clock to `until`, serving each visit a feed under `get_policy(user_id)`."""
        for visits in self._simulator.visits(until):
            now = visits[0].time
            self._apply_pending_events(now)
            pool = CandidatePool.from_catalogue(self._catalogue, now)
            pages = [self._build_page(pool, visit, get_policy(visit.user_id)) for visit in visits]
            self._pending_events = sorted(
                self._pending_events + self._simulator.show(pages), key=event_sort_key
            )

    def _build_page(
        self, pool: CandidatePool, visit: SimulatedVisit, policy: RankingPolicy
    ) -> Page:
        user = UserContext(self._generation, self._user_states.get(visit.user_id))
        feed = build_feed(pool, user, FeedRequest(visit.time, 20, visit.user_id, policy))
        article_ids = tuple(pool.catalogue.articles[item.row].id for item in feed.items)
        request_id = f"feed:{len(self.served_lists)}"
        self.served_lists.append(
            ServedList(request_id, *visit, article_ids, tuple(range(len(article_ids))))
        )
        return Page(visit, article_ids, request_id)

    def _apply_pending_events(self, now: float) -> None:
        count = bisect_left(self._pending_events, now, key=lambda event: event.time)
        due_events, self._pending_events = (
            self._pending_events[:count],
            self._pending_events[count:],
        )
        self._applied_events += due_events
        self._counters.add_events(due_events)
        self._update_user_states(due_events)

    def _update_user_states(self, events: Sequence[Event]) -> None:
        events_by_user = map_reduce(events, lambda event: event.user_id)
        batch = [
            (self._user_states.setdefault(id, UserState()), user_events)
            for id, user_events in events_by_user.items()
        ]
        apply_events(self._generation, batch, self._articles, self._encodings)
