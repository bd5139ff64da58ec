"""An experiment's report, from one pass over the events. Variants are recomputed from the hash."""

import math
from array import array
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec import Struct, field
from msgspec.structs import asdict

from newsstand.data.records import Event, ServedList
from newsstand.experiments.assignment import Experiment
from newsstand.experiments.attribution import HistoryLoader
from newsstand.experiments.lift import (
    METRICS,
    SESSIONS,
    USER_DAYS,
    LiftEstimate,
    compute_srm_p_value,
    estimate_lift,
)
from newsstand.experiments.sessions import sessionize
from newsstand.experiments.surfaces import SURFACE_METRICS, SurfaceCounter, SurfaceCounts
from newsstand.numeric.arrays import FloatArray, IntArray
from newsstand.timestamps import DAY

DAYS_PER_WEEK = 7
ACTIVITY_SEGMENTS = ("heavy", "medium", "light")
SEGMENT_TITLES = {
    "all": "All",
    "heavy": "Heavy",
    "medium": "Medium",
    "light": "Light",
    "no_history": "No history",
}
SRM_WARNING = (
    "Sample-ratio mismatch: the reader counts do not match the variants' percentages, so events "
    "of some variant are missing. All lifts are unreliable until the cause is found."
)

_SRM_SIGNIFICANCE_LEVEL = 0.001
_ACTIVITY_BY_DAY_COUNT = [2, 2, 1, 1, 1, 1, 0, 0]
_ACTIVITY_BY_WEEK_MASK = [
    _ACTIVITY_BY_DAY_COUNT[mask.bit_count()] for mask in range(1 << DAYS_PER_WEEK)
]
_NO_HISTORY_SEGMENT = len(ACTIVITY_SEGMENTS)
_SESSION_KEY_DTYPE = np.dtype([("participant", "i8"), ("day", "i8"), ("activity", "i8")])


class VariantResult(Struct, frozen=True):
    """One variant's counts and metrics, in one segment or on one day."""

    variant: str
    user_count: int = field(name="readers")
    session_count: int = field(name="visits")
    metrics: dict[str, LiftEstimate]


class SurfaceResult(SurfaceCounts, frozen=True):
    """One variant's counts and metrics on one surface."""

    variant: str
    metrics: dict[str, LiftEstimate]


class DailyResult(Struct, frozen=True):
    """The results of the 24 hours from `start`."""

    start: float
    results: list[VariantResult] = field(name="outcomes")
    segment_fractions: dict[str, dict[str, float]] = field(name="shares")
    """By variant and activity segment: the fraction of the day's users, by the preceding week."""


class ExperimentReport(Struct, frozen=True):
    """Results by segment and by day. Each list has one result per variant, the control first."""

    experiment: Experiment
    since: float
    until: float
    segments: dict[str, list[VariantResult]]
    """Users are segmented once, by the week before `since`."""
    days: list[DailyResult]
    srm_p_value: float = field(name="split_p_value")
    has_sample_ratio_mismatch: bool = field(name="is_split_skewed")
    """If true, users or events of some variant are missing."""
    surfaces: dict[str, list[SurfaceResult]] = field(default_factory=dict)
    """The surface with the most readers first."""
    all_surfaces: list[SurfaceResult] = field(default_factory=list)
    """The totals of `surfaces`."""

    @property
    def surfaces_with_total(self) -> dict[str, list[SurfaceResult]]:
        """`all_surfaces` as "(all)" and then `surfaces`; empty if there are none."""
        return {"(all)": self.all_surfaces, **self.surfaces} if self.surfaces else {}


def compute_report(
    experiment: Experiment,
    events: Iterable[Event],
    since: float,
    until: float,
    sends: Iterable[ServedList] = (),
    load_histories: HistoryLoader = lambda _: {},
) -> ExperimentReport:
    """Return the report for the period from `since` to `until`.

    `events` are in time order, end before `until`, and begin a week or more before `since`.
    `sends` are those of the period.
    """
    participants, surface_counter = _ParticipantIndex(experiment, since), SurfaceCounter()
    surface_counter.add_sends(send for send in sends if experiment.get_variant(send.user_id))
    key_buffer, value_buffer = array("q"), array("d")
    participant_events = surface_counter.count_and_yield(participants.record_and_filter(events))
    for session in sessionize(participant_events):
        participant = participants.index_by_user_id[session.user_id]
        day = int((session.start - since) // DAY)
        key_buffer.extend((participant, day, participants.get_activity(participant, day)))
        value_buffer.extend(
            (1, session.end - session.start, len(session.click_times), session.displayed_count)
        )
    keys = np.frombuffer(key_buffer, _SESSION_KEY_DTYPE)
    values = np.frombuffer(value_buffer).reshape(-1, USER_DAYS)

    # Only participants with a session are analysed. `user_rows` maps each session to its user.
    users, user_rows = np.unique(keys["participant"], return_inverse=True)
    variant_indices = np.array(participants.variant_indices, int)[users]
    segments = np.array([participants.get_segment(user) for user in users.tolist()], int)

    def build_sample(rows: IntArray | slice, seconds: float) -> FloatArray:
        sums = [np.bincount(user_rows[rows], column, len(users)) for column in values[rows].T]
        # Extrapolating from less than a day would turn one visit into thousands per day.
        return np.column_stack([*sums, np.full(len(users), max(seconds / DAY, 1))])

    full_sample = build_sample(slice(None), until - since)
    by_segment = {"all": _compare_variants(experiment, full_sample, variant_indices)}
    for index, name in enumerate((*ACTIVITY_SEGMENTS, "no_history")):
        mask = segments == index
        by_segment[name] = _compare_variants(experiment, full_sample[mask], variant_indices[mask])

    days = []
    day_order = np.argsort(keys["day"], kind="stable")
    offsets = np.searchsorted(keys["day"][day_order], range(math.ceil((until - since) / DAY) + 1))
    for day in range(len(offsets) - 1):
        start, rows = since + day * DAY, day_order[offsets[day] : offsets[day + 1]]
        sample = build_sample(rows, DAY)
        active_users, first_sessions = np.unique(user_rows[rows], return_index=True)
        fractions = _compute_segment_fractions(
            experiment, variant_indices[active_users], keys["activity"][rows[first_sessions]]
        )
        days.append(
            DailyResult(start, _compare_variants(experiment, sample, variant_indices), fractions)
        )

    p_value = compute_srm_p_value(
        [result.user_count for result in by_segment["all"]],
        [variant.percent for variant in experiment.variants],
    )
    surface_counter.add_conversion_credits(load_histories, since, until)
    return ExperimentReport(
        experiment,
        since,
        until,
        by_segment,
        days,
        p_value,
        p_value < _SRM_SIGNIFICANCE_LEVEL,
        *_compare_surfaces(experiment, surface_counter),
    )


class _ParticipantIndex:
    """Gives each assigned user an index, and records the user's variant and active days."""

    def __init__(self, experiment: Experiment, since: float) -> None:
        self._experiment, self._since = experiment, since
        self.index_by_user_id: dict[str, int] = {}
        self.variant_indices: list[int] = []
        self._active_day_masks: list[int] = []
        """A bit per day. Bit 0 is a week before `since`."""
        self._with_history: set[int] = set()

    def record_and_filter(self, events: Iterable[Event]) -> Iterator[Event]:
        """Record the activity in `events`, and yield the participants' events from `since` on."""
        for event in events:
            index = self.index_by_user_id.get(event.user_id)
            if index is None:
                if (variant := self._experiment.get_variant(event.user_id)) is None:
                    continue
                index = self.index_by_user_id[event.user_id] = len(self.variant_indices)
                self.variant_indices.append(self._experiment.variants.index(variant))
                self._active_day_masks.append(0)
            day = int((event.time - self._since) // DAY)
            if day >= -DAYS_PER_WEEK and not event.backfill:
                self._active_day_masks[index] |= 1 << (day + DAYS_PER_WEEK)
            if day >= 0:
                yield event
            elif event.is_read:
                self._with_history.add(index)

    def get_activity(self, index: int, day: int) -> int:
        """Return an index into `ACTIVITY_SEGMENTS`, by the active days in the week before `day`."""
        return _ACTIVITY_BY_WEEK_MASK[(self._active_day_masks[index] >> day) % (1 << DAYS_PER_WEEK)]

    def get_segment(self, index: int) -> int:
        """Return the activity on day 0, or `_NO_HISTORY_SEGMENT` with no read before `since`."""
        return self.get_activity(index, 0) if index in self._with_history else _NO_HISTORY_SEGMENT


def _compare_variants(
    experiment: Experiment, sample: FloatArray, variant_indices: IntArray
) -> list[VariantResult]:
    samples = [sample[variant_indices == index] for index in range(len(experiment.variants))]
    return [
        VariantResult(
            variant.name,
            user_count=int(np.count_nonzero(rows[:, SESSIONS])),
            session_count=int(rows[:, SESSIONS].sum()),
            metrics={
                name: estimate_lift(metric, rows, samples[0] if index else None)
                for name, metric in METRICS.items()
            },
        )
        for index, (variant, rows) in enumerate(zip(experiment.variants, samples, strict=True))
    ]


def _compare_surfaces(
    experiment: Experiment, counter: SurfaceCounter
) -> tuple[dict[str, list[SurfaceResult]], list[SurfaceResult]]:
    """Return the results by surface, and those of all surfaces together."""
    user_variants = [experiment.get_variant(user_id) for user_id in counter.user_ids]
    masks = [
        np.array([user_variant is variant for user_variant in user_variants], bool)
        for variant in experiment.variants
    ]

    def compare_variants(sample: FloatArray) -> list[SurfaceResult]:
        samples = [sample[mask] for mask in masks]
        return [
            SurfaceResult(
                **asdict(SurfaceCounts.from_sample(rows)),
                variant=variant.name,
                metrics={
                    name: estimate_lift(metric, rows, samples[0] if index else None)
                    for name, metric in SURFACE_METRICS.items()
                },
            )
            for index, (variant, rows) in enumerate(zip(experiment.variants, samples, strict=True))
        ]

    by_surface = {name: compare_variants(sample) for name, sample in counter.iter_samples()}
    return by_surface, compare_variants(counter.build_sample())


def _compute_segment_fractions(
    experiment: Experiment, variant_indices: IntArray, activities: IntArray
) -> dict[str, dict[str, float]]:
    fractions = {}
    for index, variant in enumerate(experiment.variants):
        counts = np.bincount(activities[variant_indices == index], minlength=len(ACTIVITY_SEGMENTS))
        if counts.any():
            fractions[variant.name] = dict(
                zip(ACTIVITY_SEGMENTS, (counts / counts.sum()).tolist(), strict=True)
            )
    return fractions
