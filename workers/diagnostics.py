"""The checks of `newsstand doctor`."""

import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from indexer.repositories.clock_history import MAX_CLOCK_STEP, get_clock_history
from indexer.repositories.event_matching import EventMatcher
from indexer.repositories.job_state import (
    CHECKPOINTS,
    DEAD_LETTERS,
    FAILURES,
    Checkpoint,
    get_processing_lag,
    get_run_failure_id,
)
from indexer.repositories.purges import get_purge_delay
from indexer.store import Store
from newsstand.errors import NewsstandError
from newsstand.models.generation import UNTRAINED_GENERATION_ID
from newsstand.settings import Settings, get_environment_variables
from newsstand.settings.environment import find_unknown_variables
from newsstand.timestamps import DAY, HOUR, MINUTE, format_time
from workers.context import AppContext
from workers.jobs.maintain_files import MAX_PURGE_DELAY_SECONDS, PURGE_OVERDUE_MESSAGE
from workers.scheduling import QUEUES, REPAIR, RETRAIN

Level = Literal["ok", "warning", "problem"]
Findings = Iterator[tuple[Level, str]]

_MIN_FREE_BYTES = 500_000_000
_MAX_UNMATCHED_SHARE = 0.01
_MAX_LAG_SECONDS = MINUTE
_TRAINING_FAILURE_ID = get_run_failure_id(RETRAIN)
_FAILURE_DESCRIPTIONS = {
    _TRAINING_FAILURE_ID: "training failed",
    REPAIR: "a file needed repair",
    "match": "the search engine failed a match, which ran in memory",
    "log_served": "served lists were dropped",
}


@dataclass(frozen=True)
class CheckResult:
    """One line of `newsstand doctor` output."""

    subject: str
    level: Level
    message: str
    """Ends with the remedy, unless `level` is "ok"."""


def run_diagnostics(settings: Settings) -> Iterator[CheckResult]:
    """Yield the results of all checks, stopping early if the store cannot be read."""
    yield from _run_check("settings", _check_settings(settings))
    if settings.broker.url:
        yield from _run_check("broker", _check_broker(settings))
    try:
        context = AppContext(settings)
        if damage_messages := context.store.files.find_damage() if context.store.files else []:
            yield from (CheckResult("store", "problem", message) for message in damage_messages)
            return
        counts, version = context.store.count_records(), context.store.get_server_version()
        yield CheckResult(
            "store", "ok", f"{version}; {counts.articles:,} articles, {counts.events:,} events"
        )
    except NewsstandError as error:
        yield CheckResult("store", "problem", str(error))
        return
    yield from _run_check("disk", _check_disk(settings))
    yield from _run_check("privacy", _check_privacy(context))
    yield from _run_check("clock", _check_clock(context))
    yield from _run_check("model", _check_model(context))
    yield from _run_check("lag", _check_lag(context))
    yield from _run_check("records", _check_dead_letters(context.store))
    yield from _run_check("events", _check_event_matches(context.store))
    yield from _run_check("failures", _check_failures(context))


def _run_check(subject: str, findings: Findings) -> Iterator[CheckResult]:
    try:
        for level, message in findings:
            yield CheckResult(subject, level, message)
    except NewsstandError as error:
        yield CheckResult(subject, "problem", str(error))


def _check_settings(settings: Settings) -> Findings:
    yield "ok", f"home {settings.home_directory}"
    for name in find_unknown_variables(os.environ, get_environment_variables(settings)):
        yield "warning", f"{name} is not a setting; correct it, see docs/settings.md"
    if settings.store.url and not settings.models_url:
        yield "warning", "models are local to this host; set models_url to share them across hosts"
    if settings.retention.event_days < settings.reader.history_days:
        yield "warning", "retention.event_days is less than reader.history_days; raise it"


def _check_broker(settings: Settings) -> Findings:
    import redis
    from kombu.exceptions import OperationalError

    from workers.runners.celery_app import CeleryApp

    app = CeleryApp(settings)
    try:
        with app.connection_for_write() as connection:
            server = connection.default_channel.client.info("server")
        workers = app.control.inspect(timeout=settings.broker.timeout_seconds).active_queues()
    except (OperationalError, redis.RedisError, OSError) as error:
        yield "problem", f"{str(error).rstrip('.')}; check that Redis runs, and broker.url"
        return
    name = server.get("server_name", "redis")
    yield "ok", f"{name} {server[f'{name}_version']}"
    consumed_queues = [queue["name"] for queues in (workers or {}).values() for queue in queues]
    for queue in QUEUES:
        if count := consumed_queues.count(app.get_queue_name(queue)):
            yield "ok", f"workers on the {queue} queue: {count}"
        else:
            yield "problem", f"no worker responds; start `newsstand worker --queues {queue}`"


def _check_disk(settings: Settings) -> Findings:
    if settings.home_directory.exists():
        free_bytes = shutil.disk_usage(settings.home_directory).free
        if free_bytes < _MIN_FREE_BYTES:
            yield (
                "problem",
                f"only {free_bytes / 1e6:.0f} MB free; free disk space, or lower retention",
            )
        else:
            yield "ok", f"{free_bytes / 1e9:.1f} GB free in the home directory"


def _check_privacy(context: AppContext) -> Findings:
    home = context.settings.home_directory
    config_path, paths = home / "newsstand.toml", sorted(home.glob("*.db"))
    if config_path.exists() and re.search(rb"key|password|://\S*@", config_path.read_bytes()):
        paths.append(config_path)
    if home.exists() and home.stat().st_mode & stat.S_IXOTH:
        for path in paths:
            if path.stat().st_mode & stat.S_IROTH:
                yield "warning", f"every user of this host can read {path}; run `chmod 600` on it"
    if get_purge_delay(context.store) > MAX_PURGE_DELAY_SECONDS:
        yield "problem", PURGE_OVERDUE_MESSAGE


def _check_clock(context: AppContext) -> Findings:
    retention = context.settings.retention
    history = get_clock_history(context.store, retention.max_age_seconds)
    remedy = "correct the clock, or if it is right run `newsstand doctor --accept-clock`"
    if history.is_behind:
        yield (
            "problem",
            f"it has been set back from {format_time(int(history.highest_time))}; {remedy}",
        )
    for start, end in history.gaps:
        gap_days = (end - start) / DAY
        is_longer_than_retention = gap_days >= retention.event_days
        if is_longer_than_retention or end > history.time - 7 * DAY:
            yield (
                "problem" if is_longer_than_retention else "warning",
                f"it jumped, or nothing ran, for {gap_days:,.0f} days from "
                f"{format_time(int(start))}, which retention does not count; {remedy}",
            )
    _, last_event_time = context.store.events.get_time_range() or (0, 0)
    if last_event_time > history.time + MAX_CLOCK_STEP:
        yield (
            "warning",
            f"events are dated up to {format_time(int(last_event_time))}; check the clock. "
            "Training and counters ignore events from the future",
        )


def _check_model(context: AppContext) -> Findings:
    pointer = context.model_registry.get_pointer()
    if pointer.generation == UNTRAINED_GENERATION_ID:
        yield "warning", "no model, so feeds are not personalized; run `newsstand train`"
        return
    generation = context.model_registry.load_active()
    record = context.model_registry.get_record(pointer.generation)
    age_hours = (time.time() - record.created_at) / HOUR
    yield "ok", f"generation {record.id}, {record.user_model}, {age_hours:.0f} hours old"
    if pointer.rejection_count:
        yield (
            "warning",
            f"the promotion gate has rejected {pointer.rejection_count} newer generations; "
            "check the incoming events, or run `newsstand train --force`",
        )
    elif 0 < 2 * context.settings.schedule.retrain_hours < age_hours:
        yield "warning", "scheduled training is overdue; run `newsstand train` to see why"
    min_published_at = (
        time.time() - generation.resolve_feed_settings(context.settings.feed).max_servable_age
    )
    recent_ids = [
        article.id for article in islice(context.store.articles.scan(min_published_at), 100)
    ]
    if not recent_ids:
        yield "warning", "no article is recent enough for a feed; publish, or see --shift-to-now"
    elif not (
        context.store.generations.get_encodings(record.id, recent_ids)
        or _has_pending_changes(context.store, record.id)
    ):
        yield "problem", "its article vectors are missing; run `newsstand train --force`"


def _check_lag(context: AppContext) -> Findings:
    active_id = context.model_registry.get_pointer().generation
    lag = get_processing_lag(context.store, active_id)
    if lag is not None and lag <= _MAX_LAG_SECONDS:
        yield "ok", f"all records received until {lag:.0f} s ago are processed"
        return
    runner = "`newsstand worker`" if context.settings.broker.url else "`newsstand serve`"
    since = "has not run" if lag is None else f"last caught up {lag / MINUTE:,.0f} minutes ago"
    level: Level = "problem" if _has_pending_changes(context.store, active_id) else "warning"
    yield level, f"background work {since}; start {runner}, or see the log"


def _has_pending_changes(store: Store, generation_id: str) -> bool:
    checkpoint = CHECKPOINTS.get(store, generation_id) or Checkpoint()
    event_pages = store.events.get_user_changes(checkpoint.get_event_cursors(store.partitions), 1)
    return bool(
        checkpoint.backlog
        or store.articles.get_changes(checkpoint.article_cursor, 1).items
        or any(page.items for page in event_pages.values())
    )


def _check_dead_letters(store: Store) -> Findings:
    dead_letters = sorted(
        DEAD_LETTERS.get_many(store).values(), key=lambda dead_letter: -dead_letter.time
    )
    if not dead_letters:
        yield "ok", "no dead letters"
    for letter in dead_letters[:10]:
        remedy = "correct or withdraw it" if letter.kind == "article" else "run `newsstand train`"
        yield "warning", f"{letter.kind} {letter.name!r} is set aside ({letter.error!r}); {remedy}"
    if len(dead_letters) > 10:
        yield (
            "problem",
            f"{len(dead_letters):,} dead letters in total; see the workers' log for the cause",
        )


def _check_event_matches(store: Store) -> Findings:
    share = EventMatcher(store).get_unmatched_share()
    message = f"{share:.0%} of the latest events match no article"
    if share <= _MAX_UNMATCHED_SHARE:
        yield "ok", message
    else:
        yield "warning", f"{message}; check that article_id is a stored article's id or URL"


def _check_failures(context: AppContext) -> Findings:
    """Report the last day's failures, and a failed training until a later one has succeeded."""
    now, failures = time.time(), FAILURES.get_many(context.store)
    recent_failures = {
        name: failure
        for name, failure in sorted(failures.items())
        if name == _TRAINING_FAILURE_ID or abs(now - failure.time) < DAY
    }
    if not recent_failures:
        yield "ok", "none in the last day"
    for name, failure in recent_failures.items():
        description = _FAILURE_DESCRIPTIONS.get(name, f"{name} reported an error")
        yield (
            "problem" if name == _TRAINING_FAILURE_ID else "warning",
            f"{description}, last at {format_time(int(failure.time))}: {failure.cause}",
        )
