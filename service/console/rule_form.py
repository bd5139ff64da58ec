"""The form of a rule or a withdrawal, and its conversion to the API's input."""

import math
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from newsstand.data.rules import Action, Note, Rule, RuleInput, Subject, build_rule
from newsstand.data.selectors import MAX_SELECTOR_LENGTH
from newsstand.data.validation import convert_fields
from newsstand.errors import InvalidInputError
from newsstand.timestamps import HOUR, MINUTE, resolve_local_time
from service.console.formatting import to_local_datetime
from service.console.pages import get_container

FIELD_LABELS = {
    "action": "Action",
    "subject": "Applies to",
    "value": "Named",
    **dict.fromkeys(("category", "source", "tag", "selector"), "Named"),
    "article_id": "Article",
    "position": "Position",
    "factor": "Factor",
    "most": "Most per page",
    "hours": "For",
    "starts_at": "From",
    "ends_at": "Until",
    "note": "Note",
}
AMOUNT_FIELD_BY_ACTION = {"top": "position", "pin": "position", "boost": "factor", "cap": "most"}

_Fold = Annotated[int, Meta(ge=0, le=1)]


class RuleForm(Struct):
    """The submitted fields. Times are local, as in a `datetime-local` input."""

    action: Action | Literal["withdraw"]
    subject: Subject
    value: Annotated[str, Meta(min_length=1, max_length=MAX_SELECTOR_LENGTH)]
    amount: str = ""
    """The rule's `position`, `factor` or `most`, depending on `action`."""
    hours: Annotated[float, Meta(gt=0, le=100_000)] | None = None
    """The duration, which `ends_at` overrides."""
    starts_at: str = ""
    ends_at: str = ""
    starts_at_fold: _Fold = 0
    ends_at_fold: _Fold = 0
    """1 selects the second occurrence of a time that a daylight-saving transition repeats."""
    note: Note = ""

    @classmethod
    def parse(cls, fields: Mapping[str, str]) -> "RuleForm":
        """Return the form. One with a button per action names its amounts `amount-ACTION`."""
        amount = fields.get("amount") or fields.get(f"amount-{fields.get('action')}", "")
        return convert_fields({**fields, "amount": amount}, cls)

    def get_fields(self) -> dict[str, object]:
        """Return the fields that are set."""
        return {name: value for name, value in structs.asdict(self).items() if value}

    def with_end_time(self) -> "RuleForm":
        """Return the form with `hours` converted to `ends_at`, rounded up to the minute."""
        if self.ends_at or not self.hours:
            return structs.replace(self, hours=None)
        start = self._get_timestamp("starts_at") or time.time()
        end = to_local_datetime(math.ceil((start + self.hours * HOUR) / MINUTE) * MINUTE)
        ends_at = end.strftime("%Y-%m-%dT%H:%M")
        return structs.replace(self, hours=None, ends_at=ends_at, ends_at_fold=end.fold)

    def get_occurrences(self, field: str) -> list[float]:
        """Return the timestamps of the time `field`: none if it is empty, two if it is repeated."""
        if not (text := getattr(self, field)):
            return []
        try:
            local_time = datetime.fromisoformat(text)
        except ValueError:
            raise InvalidInputError(f"{field}: must be a date and a time") from None
        return resolve_local_time(local_time, field, get_container().settings.get_zone())

    def to_rule_input(self) -> RuleInput:
        """Return the `RuleInput`. A withdrawal is represented as a block rule."""
        if self.action == "withdraw" and self.subject != "article_id":
            raise InvalidInputError("subject: only an article can be withdrawn; block it instead")
        fields = {
            "action": "block" if self.action == "withdraw" else self.action,
            self.subject: self.value,
            "starts_at": self._get_timestamp("starts_at"),
            "ends_at": self.with_end_time()._get_timestamp("ends_at"),
            "note": self.note,
        }
        if field := AMOUNT_FIELD_BY_ACTION.get(self.action):
            fields[field] = self.amount or (1 if self.action == "top" else "")
        return convert_fields(fields, RuleInput)

    def to_rule(self) -> Rule:
        """Return the validated rule, without storing it."""
        return build_rule(self.to_rule_input(), "", time.time())

    def _get_timestamp(self, field: str) -> float | None:
        occurrences = self.get_occurrences(field)
        return occurrences[-getattr(self, f"{field}_fold")] if occurrences else None
