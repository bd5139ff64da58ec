"""The audit log: who changed a rule, a withdrawal, an experiment or the active generation."""

import secrets
import time
from typing import Any, Literal

import msgspec
from msgspec import Struct, field, structs

from indexer.store import Store
from indexer.store.collection import DocumentCollection
from newsstand.data.rules import Rule
from newsstand.timestamps import format_time

SYSTEM_ACTOR, COMMAND_LINE_ACTOR = "Newsstand", "command line"

_DEDUPLICATION_WINDOW_SECONDS = 10.0

AuditAction = Literal[
    "create_rule",
    "move_rule",
    "end_rule",
    "withdraw",
    "restore",
    "start_experiment",
    "stop_experiment",
    "request_training",
    "activate_generation",
    "roll_back_generation",
]


class AuditEntry(Struct, frozen=True, omit_defaults=True):
    """One action, with its actor and its target."""

    time: str
    actor: str
    action: AuditAction = field(name="deed")
    rule: Rule | None = None
    article_id: str | None = None
    reason: str | None = None
    """Why the article was withdrawn."""
    experiment: str | None = None
    generation: str | None = None
    previous_generation: str | None = None
    """The generation that `generation` replaced."""


class AuditPage(Struct):
    """Audit entries, the latest first. `next_cursor` is null on the last page."""

    entries: list[AuditEntry]
    next_cursor: str | None


class _LatestEntry(Struct, frozen=True):
    id: str
    time: float
    fingerprint: str


AUDIT_LOG = DocumentCollection("audit", AuditEntry)
"""The ids sort by time."""
_LATEST_ENTRY = DocumentCollection("audit-latest", _LatestEntry, is_backed_up=False)


def record_action(store: Store, actor: str, action: AuditAction, **target: Any) -> None:
    """Append an entry. `target` holds fields of `AuditEntry`.

    Call it before making the change, so that no change is missing from the log. A concurrent or
    retried duplicate of the latest entry gets that entry's id, and is therefore stored once.
    """
    now = time.time()
    entry = AuditEntry(format_time(now), actor, action, **target)
    rule_key = entry.rule and (entry.rule.id, entry.rule.position)  # Its times may differ.
    fingerprint = repr((structs.replace(entry, time="", rule=None), rule_key))

    def assign_id(latest: _LatestEntry | None) -> _LatestEntry:
        if (
            latest
            and latest.fingerprint == fingerprint
            and abs(now - latest.time) < _DEDUPLICATION_WINDOW_SECONDS
        ):
            return latest
        return _LatestEntry(f"{time.time_ns()}-{secrets.token_hex(2)}", now, fingerprint)

    id = _LATEST_ENTRY.update(store, "latest", assign_id).id
    store.documents.add_many(AUDIT_LOG.kind, {id: msgspec.json.encode(entry)})


def get_audit_page(store: Store, limit: int, cursor: str = "") -> AuditPage:
    """Return up to `limit` entries that are older than `cursor`; by default, the latest."""
    rows = store.documents.get_page(AUDIT_LOG.kind, cursor, limit + 1)
    entries = [AUDIT_LOG.decode(body) for _, body in rows[:limit]]
    return AuditPage(entries, rows[limit - 1][0] if len(rows) > limit else None)
