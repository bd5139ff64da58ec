"""A public data set, with its publisher's train/test split."""

from dataclasses import dataclass

from newsstand.data.records import Article, Event


@dataclass(frozen=True)
class Dataset:
    """Each impression and its clicks share a `request_id`: "train:17", "dev:17", and so on."""

    articles: list[Article]
    """As in the files, except that an article with no events is expired, so it is never live."""
    train: list[Event]
    """The events of the training directory, sorted by time and id."""
    test: list[Event]
    """The events that the test directory adds, user histories included, sorted by time and id."""
