"""Loaders for public datasets in their original directory layouts."""

from itertools import chain
from pathlib import Path

from msgspec import structs

from newsstand.data.dataset import Dataset
from newsstand.data.records import Event, event_sort_key, get_first_event_times
from newsstand.errors import InvalidInputError
from newsstand.formats.datasets.ebnerd import EbnerdLoader
from newsstand.formats.datasets.loader import DatasetLoader
from newsstand.formats.datasets.mind import MindLoader

DATASET_LOADERS: dict[str, type[DatasetLoader]] = {"ebnerd": EbnerdLoader, "mind": MindLoader}


def read_dataset(directory: Path) -> Dataset:
    """Return the whole dataset in memory.

    Each record's `received_at` is the time of its first occurrence in the log.
    """
    loader = next(
        (
            loader_class(directory)
            for loader_class in DATASET_LOADERS.values()
            if loader_class.find_splits(directory)
        ),
        None,
    )
    if loader is None or len(loader.splits) != 2:
        raise InvalidInputError(
            f"{directory} is not a dataset; specify an EB-NeRD or MIND directory "
            "that contains train/ and one of validation/, dev/ and test/"
        )
    train, test = (_read_events_by_id(loader, split) for split in loader.splits)
    first_event_times = get_first_event_times(chain(train.values(), test.values()))
    articles = [
        structs.replace(article, received_at=first_event_times[article.id])
        if article.id in first_event_times
        else loader.mark_expired(article)
        for article in loader.read_articles()
    ]
    return Dataset(
        articles,
        sorted(train.values(), key=event_sort_key),
        sorted((event for id, event in test.items() if id not in train), key=event_sort_key),
    )


def _read_events_by_id(loader: DatasetLoader, split: Path) -> dict[str, Event]:
    events = loader.read_events(split)
    return {event.id: structs.replace(event, received_at=event.time) for event in events}
