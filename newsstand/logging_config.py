"""Logging for every process: one JSON object per line, on standard error."""

import logging
from contextvars import ContextVar

import msgspec

from newsstand.timestamps import format_time

REQUEST_ID = ContextVar("request_id", default="")
"""The id of the request that this thread is handling."""


class JsonFormatter(logging.Formatter):
    """Formats records as JSON. Pass additional fields in `extra={"fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        """Return the record as one line of JSON."""
        line = {
            "time": format_time(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if request_id := REQUEST_ID.get():
            line["request_id"] = request_id
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return msgspec.json.encode(line).decode()


def configure_logging() -> None:
    """Install the JSON handler, at level INFO for `service` and `workers` and WARNING otherwise."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("service", "workers"):
        logging.getLogger(package).setLevel(logging.INFO)
