"""The response to a batch write."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from flask import Response
from msgspec import Struct

from service.http.problems import make_problem_response
from service.http.request_parsing import Rejection
from service.http.routing import make_json_response

T = TypeVar("T")


class BatchResult(Struct):
    """The `accepted` records are durable; `new` counts those that changed the store.

    The `rejected` records were not stored, and make the status 207.
    """

    accepted: int
    new: int
    rejected: list[Rejection]


def store_batch(
    records: list[T], rejected: list[Rejection], write_records: Callable[[Sequence[T]], int]
) -> Response:
    """Write `records`, and return 200, 207 if some were rejected, or 422 if all were."""
    if rejected and not records:
        return make_problem_response(422, f"{rejected[0].detail}. Nothing was stored", rejected)
    result = BatchResult(len(records), write_records(records) if records else 0, rejected)
    return make_json_response(result, 207 if rejected else 200)
