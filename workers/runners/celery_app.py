"""The Celery app and its queues. Messages only reduce latency, so they expire quickly."""

from typing import Any
from urllib.parse import parse_qsl, urlencode

from celery import Celery
from kombu.transport.redis import Channel

from newsstand.settings import Settings

MESSAGE_TTL_SECONDS = 60

# Kombu would requeue a worker's messages over the lost connection, which crashes the worker.
Channel.do_restore = False


class CeleryApp(Celery):  # type: ignore[misc]
    """A Celery app configured from `settings.broker`."""

    def __init__(self, settings: Settings) -> None:
        super().__init__("newsstand", set_as_current=False, fixups=())
        self._prefix = settings.store.prefix
        timeout = settings.broker.timeout_seconds
        self.conf.update(
            broker_url=_require_verification(settings.broker.url),
            broker_transport_options={
                "socket_timeout": timeout,
                "socket_connect_timeout": timeout,
                "max_retries": 0,
                "ack_emulation": False,
                # The BRPOP timeout, which must be shorter than `socket_timeout`.
                "polling_interval": timeout / 2,
            },
            broker_connection_timeout=timeout,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            # With threads, a worker that is at its prefetch limit may idle until its next poll.
            worker_prefetch_multiplier=32,
            worker_cancel_long_running_tasks_on_connection_loss=True,
            worker_enable_prefetch_count_reduction=False,
            task_default_queue=self.get_queue_name("default"),
            task_ignore_result=True,
            task_publish_retry=False,
        )

    def get_queue_name(self, queue: str) -> str:
        """Return the queue's Redis key, which starts with `store.prefix`."""
        return f"{self._prefix}.{queue}"

    def send_task(self, name: str, *args: Any, **options: Any) -> Any:
        """Send a task, set a TTL on its queue, and return the `AsyncResult`.

        Celery drops an expired message only on delivery, so the queue must expire too. Redis
        clears the TTL whenever workers empty the queue.
        """
        with self.producer_or_acquire(options.pop("producer", None)) as producer:
            result = super().send_task(name, *args, producer=producer, **options)
            queue = options.get("queue") or self.conf.task_default_queue
            if producer.channel.client.ttl(queue) == -1:
                producer.channel.client.expire(queue, MESSAGE_TTL_SECONDS)
        return result


def _require_verification(url: str) -> str:
    """Return `url`; for `rediss://`, with options that verify the certificate and host name.

    Kombu verifies neither by default. The options go in the URL because any `ssl_` option there
    replaces all of `broker_use_ssl`.
    """
    if not url.startswith("rediss://"):
        return url
    address, _, query = url.partition("?")
    options = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"} | dict(parse_qsl(query))
    return f"{address}?{urlencode(options)}"
