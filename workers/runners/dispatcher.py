"""Notifying Celery workers of new articles, ahead of the next `process_changes` poll."""

from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING

from newsstand.settings import Settings

if TYPE_CHECKING:
    from workers.runners.celery_app import CeleryApp


class Dispatcher:
    """Sends tasks synchronously, raising `ConnectionError` if the broker is unreachable.

    No work is lost: `process_changes` finds the same articles. Without a broker, calls are no-ops.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def encode_articles(self, ids: Collection[str]) -> None:
        """Enqueue the encoding of the articles `ids`."""
        self._send_task("encode_articles", ids)

    @cached_property
    def _app(self) -> "CeleryApp":
        from workers.runners.celery_app import CeleryApp

        return CeleryApp(self._settings)

    def _send_task(self, task: str, ids: Collection[str]) -> None:
        if not (ids and self._settings.broker.url):
            return
        from kombu.exceptions import OperationalError
        from redis import RedisError

        from workers.runners.celery_app import MESSAGE_TTL_SECONDS

        try:
            # `argsrepr` replaces the ids in Celery's logs.
            self._app.send_task(
                task, [list(ids)], argsrepr=f"{len(ids)} ids", expires=MESSAGE_TTL_SECONDS
            )
        except (OperationalError, RedisError, OSError) as error:
            raise ConnectionError(f"The broker did not accept a task: {error}") from error
