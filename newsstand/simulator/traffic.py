"""Traffic simulation: scheduling visits and generating their events."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from newsstand.data.records import Event, event_sort_key
from newsstand.errors import InvalidInputError
from newsstand.numeric.arrays import FloatArray, IntArray
from newsstand.simulator.articles import PADDING_INDEX, ArticleGenerator
from newsstand.simulator.click_model import ClickModel, SessionOutcome
from newsstand.simulator.config import NewsroomConfig
from newsstand.timestamps import MINUTE

ROUND_SECONDS = 15 * MINUTE
"""The minimum interval between a user's visits, which makes a round's visits independent."""

_MAX_VISITS_PER_ROUND = 4096
_LOGGING_CANDIDATE_COUNT = 48
_LOGGING_SLATE_SIZE = 20


class SimulatedVisit(NamedTuple):
    """One user's request for a page."""

    user_id: str
    time: float


class Page(NamedTuple):
    """The ranked list served for a visit, best first."""

    visit: SimulatedVisit
    article_ids: Sequence[str]
    request_id: str


class TrafficSimulator:
    """Simulates visits on a monotonic clock that starts at `config.start`."""

    def __init__(self, config: NewsroomConfig, article_generator: ArticleGenerator) -> None:
        self.now = config.start
        """The simulated time. All earlier visits have been yielded."""
        self._id_prefix, self._article_generator = config.id_prefix, article_generator
        self._rng = np.random.default_rng([config.seed, 1])
        self._click_model = ClickModel(config, article_generator, self._rng)
        self._next_visit_times = config.start + self._click_model.sample_return_delays(
            np.arange(config.readers)
        )
        self._pending_visits: dict[SimulatedVisit, int] = {}
        self._end_time = config.start
        self._event_counter = itertools.count()
        self._request_counter = itertools.count()

    def visits(self, until: float) -> Iterator[list[SimulatedVisit]]:
        """Yield the visits before `until` in time order, one round at a time.

        Call `show` to serve a round.
        """
        for user_indices, times in self._iter_rounds(until):
            visits = map(SimulatedVisit, self._format_user_ids(user_indices), times.tolist())
            self._pending_visits = dict(zip(visits, user_indices.tolist(), strict=True))
            yield list(self._pending_visits)

    def show(self, pages: Sequence[Page]) -> list[Event]:
        """Return the events that `pages` of the current round cause, in time order.

        All precede the `until` passed to `visits`.
        """
        visits = [page.visit for page in pages]
        if len(self._pending_visits.keys() & visits) < len(visits):
            raise InvalidInputError("pages: expected at most one page per visit of this round")
        if not pages:
            return []
        slates = np.full(
            (len(pages), max(1, *(len(page.article_ids) for page in pages))), PADDING_INDEX
        )
        for row, page in zip(slates, pages, strict=True):
            row[: len(page.article_ids)] = [
                self._article_generator.get_index(id) for id in page.article_ids
            ]
        user_indices = np.array([self._pending_visits.pop(visit) for visit in visits])
        times = np.array([visit.time for visit in visits])
        events = self._simulate_visits(
            user_indices, times, slates, [page.request_id for page in pages]
        )
        return sorted(events, key=event_sort_key)

    def compute_click_logits(self, visit: SimulatedVisit, article_ids: Sequence[str]) -> FloatArray:
        """Return the ground-truth click logits of a pending visit, shape (len(article_ids),)."""
        user_indices = np.array([self._pending_visits[visit]])
        article_indices = np.array(
            [[self._article_generator.get_index(id) for id in article_ids]], int
        )
        return self._click_model.compute_click_logits(
            user_indices, np.array([visit.time]), article_indices
        ).ravel()

    def browse(self, until: float) -> Iterator[Event]:
        """Serve the logging policy to every visit, and yield the events sorted by time and id."""
        pending_events: list[Event] = []
        for user_indices, times in self._iter_rounds(until):
            request_ids = [
                f"{self._id_prefix}list:{next(self._request_counter)}" for _ in user_indices
            ]
            pending_events += self._simulate_visits(
                user_indices, times, self._sample_logging_slates(times), request_ids
            )
            pending_events.sort(key=event_sort_key)
            ready_count = bisect.bisect_left(pending_events, (times[-1], ""), key=event_sort_key)
            yield from pending_events[:ready_count]
            del pending_events[:ready_count]
        yield from pending_events

    def _iter_rounds(self, until: float) -> Iterator[tuple[IntArray, FloatArray]]:
        self._end_time = until - 0.001  # Keeps rounded event times below `until`.
        while self.now < until:
            self._pending_visits = {}
            round_end = min(self.now + ROUND_SECONDS, until)
            self._article_generator.publish(round_end)
            user_indices = np.flatnonzero(self._next_visit_times < round_end)
            user_indices = user_indices[
                np.argsort(self._next_visit_times[user_indices], kind="stable")
            ]
            if len(user_indices) > _MAX_VISITS_PER_ROUND:
                user_indices = user_indices[:_MAX_VISITS_PER_ROUND]
                round_end = float(self._next_visit_times[user_indices[-1]])
            self.now = round_end
            if len(user_indices):
                times = np.floor(self._next_visit_times[user_indices] * 1000) / 1000
                self._schedule_next_visits(user_indices, times)  # Also if no page is served.
                yield user_indices, times

    def _schedule_next_visits(self, user_indices: IntArray, times: FloatArray) -> None:
        self._next_visit_times[user_indices] = (
            times + ROUND_SECONDS + self._click_model.sample_return_delays(user_indices)
        )

    def _sample_logging_slates(self, times: FloatArray) -> IntArray:
        """Return the logging policy's slates: unpersonalized, ranked by item bias plus noise."""
        candidates = self._article_generator.sample_articles(
            times, _LOGGING_CANDIDATE_COUNT, self._rng
        )
        scores = self._article_generator.compute_item_bias(candidates, times) + self._rng.normal(
            0, 2, candidates.shape
        )
        order = np.argsort(np.where(candidates == PADDING_INDEX, np.inf, -scores))
        return np.take_along_axis(candidates, order[:, :_LOGGING_SLATE_SIZE], axis=1)

    def _simulate_visits(
        self, user_indices: IntArray, times: FloatArray, slates: IntArray, request_ids: list[str]
    ) -> list[Event]:
        outcome = self._click_model.simulate_sessions(user_indices, times, slates, self._end_time)
        self._schedule_next_visits(user_indices, outcome.times[:, -1])
        user_ids = self._format_user_ids(user_indices)
        return [
            *self._make_impression_events(outcome, user_ids, times, request_ids),
            *self._make_read_events(outcome, user_ids, request_ids),
        ]

    def _make_impression_events(
        self,
        outcome: SessionOutcome,
        user_ids: list[str],
        times: FloatArray,
        request_ids: list[str],
    ) -> Iterator[Event]:
        articles = self._article_generator.articles
        for user_id, time, request_id, slate, scroll_depth in zip(
            user_ids,
            times.tolist(),
            request_ids,
            outcome.article_indices.tolist(),
            outcome.scroll_depth.tolist(),
            strict=True,
        ):
            if seen_ids := tuple([articles[index].id for index in slate[:scroll_depth]]):
                yield Event(
                    self._generate_event_id(),
                    "impression",
                    user_id,
                    time,
                    seen_ids,
                    request_id,
                    received_at=time,
                )

    def _make_read_events(
        self, outcome: SessionOutcome, user_ids: list[str], request_ids: list[str]
    ) -> Iterator[Event]:
        rows, columns = read_indices = np.nonzero(outcome.is_read)
        for row, is_click, article_index, time, dwell_seconds in zip(
            rows.tolist(),
            (columns < outcome.is_read.shape[1] - 1).tolist(),
            outcome.article_indices[read_indices].tolist(),
            outcome.times[read_indices].round(3).tolist(),
            outcome.dwell_seconds[read_indices].tolist(),
            strict=True,
        ):
            yield Event(
                self._generate_event_id(),
                "click" if is_click else "view",
                user_ids[row],
                time,
                (self._article_generator.articles[article_index].id,),
                request_ids[row] if is_click else "",
                dwell_seconds,
                received_at=time,
            )

    def _generate_event_id(self) -> str:
        return f"{self._id_prefix}event-{next(self._event_counter)}"

    def _format_user_ids(self, user_indices: IntArray) -> list[str]:
        return [f"{self._id_prefix}reader-{user_index}" for user_index in user_indices.tolist()]
