"""The temporal train/test split of an evaluation."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from newsstand.data.dataset import Dataset
from newsstand.data.impressions import Impression
from newsstand.data.interaction_log import InteractionLog
from newsstand.data.records import event_sort_key
from newsstand.errors import InvalidInputError

_TEST_FRACTION = 0.2
_MAX_LABELED_TEST_IMPRESSIONS = 10_000


@dataclass(frozen=True)
class TrainTestSplit:
    """The log to train on, the log to replay, and the impressions to test on."""

    training_log: InteractionLog
    """Contains no events and no articles from the test period."""
    full_log: InteractionLog
    test_impressions: Sequence[Impression]

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> "TrainTestSplit":
        """Return the split that `dataset` defines."""
        full_log = InteractionLog.from_events(
            dataset.articles, list(heapq.merge(dataset.train, dataset.test, key=event_sort_key))
        )
        test_impressions = InteractionLog.from_events((), dataset.test).impressions
        if not test_impressions:
            raise InvalidInputError("The data set has no test impressions")
        return cls(
            InteractionLog.from_events(dataset.articles, dataset.train).truncate_before(
                test_impressions[0].time
            ),
            full_log,
            test_impressions,
        )

    @classmethod
    def from_log(cls, log: InteractionLog) -> "TrainTestSplit":
        """Return a split whose test period holds the latest 20% of the labeled impressions."""
        log_copy = log.copy_without_cache()
        labeled = log_copy.labeled_impressions
        test_count = min(int(len(labeled) * _TEST_FRACTION), _MAX_LABELED_TEST_IMPRESSIONS)
        if not test_count:
            raise InvalidInputError(
                "There are too few clicks or views to evaluate on; import events"
            )
        start_time = labeled[-test_count].time
        impressions = log_copy.impressions if labeled[0].served_ids else labeled
        return cls(
            log.truncate_before(start_time),
            log,
            [impression for impression in impressions if impression.time >= start_time],
        )
