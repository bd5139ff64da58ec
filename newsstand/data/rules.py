"""Editorial rules and their validation. The field names of `Rule` are stored keys."""

import math
from collections.abc import Iterable
from datetime import UTC, tzinfo
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, structs
from xxhash import xxh3_64_hexdigest

from newsstand.data.schemas import MAX_LABEL_LENGTH, Id, Time
from newsstand.data.selectors import Selector, SelectorText, parse_selector
from newsstand.errors import InvalidInputError
from newsstand.timestamps import MILLISECOND, format_time, parse_time, parse_unambiguous_time

Action = Literal["top", "pin", "boost", "block", "cap"]
Subject = Literal["article_id", "selector", "category", "source", "tag"]
Position = Annotated[int, Meta(ge=1, le=500)]
Note = Annotated[str, Meta(max_length=500)]
_Label = Annotated[str, Meta(min_length=1, max_length=MAX_LABEL_LENGTH)]

_ALL_SUBJECTS: tuple[Subject, ...] = ("article_id", "selector", "category", "source", "tag")
# Each action's allowed subjects, and its numeric field.
_ACTION_SCHEMAS: dict[Action, tuple[tuple[Subject, ...], str]] = {
    "top": (("article_id",), "position"),
    "pin": (("article_id",), "position"),
    "boost": (_ALL_SUBJECTS, "factor"),
    "block": (_ALL_SUBJECTS, ""),
    "cap": (("selector", "category", "source", "tag"), "most"),
}


class RuleInput(Struct, forbid_unknown_fields=True):
    """`top` and `pin` take an `article_id` and a `position` from 1, which `top` may leave out.
    `boost` takes a `factor`; it and `block` take an `article_id` or a `selector`.
    `cap` takes `most` and a `selector`, whose value "*" applies to each value.
    `category`, `source` and `tag` are short for a selector of one value.
    """

    action: Action
    article_id: Id | None = None
    selector: SelectorText | None = None
    category: _Label | None = None
    source: _Label | None = None
    tag: _Label | None = None
    position: Position | None = None
    factor: Annotated[float, Meta(ge=0.001, le=1000)] | None = None
    most: Annotated[int, Meta(ge=1, le=100)] | None = None
    starts_at: Time | None = None
    ends_at: Time | None = None
    note: Note = ""


class Rule(Struct, frozen=True, omit_defaults=True):
    """A validated editorial rule, as stored."""

    id: str
    action: Action
    subject: Subject
    value: str
    """The article's id, the selector, or the name of the category, source or tag."""
    created_by: str
    starts_at: str
    ends_at: str | None = None
    position: int | None = None
    factor: float | None = None
    most: int | None = None
    note: str = ""

    @property
    def time_range(self) -> tuple[float, float]:
        """The start and the end in epoch seconds; the end is inf without `ends_at`."""
        end = parse_time(self.ends_at, "ends_at") if self.ends_at else float("inf")
        return parse_time(self.starts_at, "starts_at"), end

    @property
    def applies_to_each_value(self) -> bool:
        """Whether it is a cap on each value of a name, such as `author:*`."""
        return self.action == "cap" and self.build_selector().values == ("*",)

    def build_selector(self) -> Selector:
        """Return the selector of a rule whose subject is not `article_id`."""
        if self.subject == "selector":
            return parse_selector(self.value, "selector")
        return Selector(self.subject, (self.value,))


def sort_by_placement(rules: Iterable[Rule]) -> list[Rule]:
    """Return the top stories and then the pins by position, then the rest. Ties go to the newer."""
    return sorted(
        rules,
        key=lambda rule: (
            rule.action != "top",
            rule.position or math.inf,
            -rule.time_range[0],
            rule.id,
        ),
    )


def build_rule(rule_input: RuleInput, actor: str, now: float, zone: tzinfo = UTC) -> Rule:
    """Return the validated rule. Raise `InvalidInputError` for an invalid field.

    Its id is a hash of the input, so that a repeated request identifies the same rule.
    A time with no UTC offset is in `zone`.
    """
    action = rule_input.action
    subjects, numeric_field = _ACTION_SCHEMAS[action]
    present_subjects = [
        subject for subject in _ALL_SUBJECTS if getattr(rule_input, subject) is not None
    ]
    if len(present_subjects) != 1 or present_subjects[0] not in subjects:
        raise InvalidInputError(f"{' or '.join(subjects)}: a {action} rule requires exactly one")
    for field in ("position", "factor", "most"):
        is_present = getattr(rule_input, field) is not None
        if is_present and field != numeric_field:
            raise InvalidInputError(f"{field}: a {action} rule does not accept this field; omit it")
        if not is_present and field == numeric_field and action != "top":
            raise InvalidInputError(f"{field}: a {action} rule requires this field")
    if rule_input.selector is not None:
        parse_selector(rule_input.selector, "selector")
    if rule_input.article_id is None and (rule_input.factor or 1) < 1:
        raise InvalidInputError(
            f"factor: only one article can be demoted with a value below 1; "
            f"cap or block the {present_subjects[0]}"
        )

    # 1 ms early, since stored times are rounded and the rule must apply immediately.
    start = (
        now - MILLISECOND
        if rule_input.starts_at is None
        else parse_unambiguous_time(rule_input.starts_at, "starts_at", zone)
    )
    end = (
        None
        if rule_input.ends_at is None
        else parse_unambiguous_time(rule_input.ends_at, "ends_at", zone)
    )
    if end is not None and end <= max(start, now):
        raise InvalidInputError("ends_at: must be in the future, and after the start")
    normalized_input = structs.replace(
        rule_input, starts_at=None if rule_input.starts_at is None else start, ends_at=end
    )
    return Rule(
        xxh3_64_hexdigest(msgspec.json.encode(normalized_input)),
        action,
        present_subjects[0],
        str(getattr(rule_input, present_subjects[0])),
        actor,
        format_time(start),
        None if end is None else format_time(end),
        rule_input.position,
        rule_input.factor,
        rule_input.most,
        rule_input.note,
    )
