"""Storage of editorial rules."""

import time
from datetime import UTC, tzinfo

from msgspec import structs

from indexer.repositories.audit_log import record_action
from indexer.store import Store
from indexer.store.collection import DocumentCollection
from newsstand.data.rules import Rule, RuleInput, build_rule, sort_by_placement
from newsstand.errors import ConflictError, InvalidInputError, NotFoundError
from newsstand.timestamps import format_time

MAX_RULES = 1000

RULES = DocumentCollection("rule", Rule)
"""Cached by every process, so an ended rule is deleted and remains only in the audit log."""


def create_rule(store: Store, rule_input: RuleInput, actor: str, zone: tzinfo = UTC) -> Rule:
    """Validate, store and return a rule, or return the stored rule that has the same input.

    A time with no UTC offset is in `zone`. Expired rules are deleted.
    """
    now = time.time()
    rule = build_rule(rule_input, actor, now, zone)
    if rule.action in ("top", "pin") and not store.articles.get_many([rule.value]):
        raise InvalidInputError(f"article_id: there is no article {rule.value!r}; publish it first")
    stored = RULES.get_many(store)
    if rule.id in stored:
        return stored[rule.id]
    expired_ids = [id for id, other in stored.items() if other.time_range[1] <= now]
    if len(stored) - len(expired_ids) >= MAX_RULES:
        raise ConflictError(f"There are {MAX_RULES} rules already; end some first")
    for id in expired_ids:
        RULES.delete(store, id)
    record_action(store, actor, "create_rule", rule=rule)
    return RULES.update(store, rule.id, lambda concurrent_rule: concurrent_rule or rule)


def end_rule(store: Store, id: str, actor: str) -> Rule:
    """Delete a rule, and return it with its end time."""
    rule = _require_rule(RULES.get(store, id), id)
    ended = structs.replace(rule, ends_at=format_time(min(time.time(), rule.time_range[1])))
    record_action(store, actor, "end_rule", rule=ended)
    RULES.delete(store, id)
    return ended


def move_top_story(store: Store, id: str, position: int, actor: str) -> None:
    """Put the `top` rule `id` at `position` among the top stories, and renumber them from 1."""
    rules = {rule.id: rule for rule in sort_by_placement(list_rules(store))}
    if _require_rule(rules.get(id), id).action != "top":
        raise InvalidInputError(f"id: only a top rule can be moved, not a {rules[id].action} rule")
    top_ids = [rule.id for rule in rules.values() if rule.action == "top"]
    position = min(position, len(top_ids))
    if top_ids.index(id) == position - 1:
        return
    top_ids.remove(id)
    top_ids.insert(position - 1, id)
    record_action(store, actor, "move_rule", rule=structs.replace(rules[id], position=position))
    for new_position, top_id in enumerate(top_ids, 1):
        _set_position(store, top_id, new_position)


def list_rules(store: Store) -> list[Rule]:
    """Return the active and future rules, sorted by start time."""
    now = time.time()
    rules = [rule for rule in RULES.get_many(store).values() if rule.time_range[1] > now]
    return sorted(rules, key=lambda rule: rule.time_range)


def _set_position(store: Store, id: str, position: int) -> None:
    RULES.update(
        store, id, lambda rule: structs.replace(_require_rule(rule, id), position=position)
    )


def _require_rule(rule: Rule | None, id: str) -> Rule:
    if rule is None:
        raise NotFoundError(f"There is no rule {id[:40]!r}; it may have ended already")
    return rule
