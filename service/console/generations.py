"""Model generations: training reports and failures, activation, rollback and training requests."""

import time
from concurrent.futures import wait

from flask import Blueprint, g
from markupsafe import Markup
from werkzeug import Response

from indexer.repositories.audit_log import record_action
from indexer.repositories.job_state import FAILURES, describe_error
from newsstand.charts import Bar, render_bar_chart
from newsstand.errors import ConflictError
from newsstand.models.training_report import BlendReport
from newsstand.timestamps import DAY
from service.console.pages import get_container, get_query_param, redirect_to, render_page
from service.serving.reports import WAIT_TIMEOUT_SECONDS, run_in_background
from workers.context import AppContext
from workers.jobs import activate
from workers.scheduling import RETRAIN, request_run
from workers.training_status import get_training_failures, get_training_state

_MAX_CHART_FEATURES = 6
_ACTIVATION_FAILURE_ID = "activate"

blueprint = Blueprint("generations", __name__)


@blueprint.get("/generations")
def show_generations() -> str:
    """Return the page that lists every generation with its training report."""
    store, registry = get_container().store, get_container().cache.model_registry
    failure = FAILURES.get(store, _ACTIVATION_FAILURE_ID)
    return render_page(
        "generations",
        records=registry.list_records(),
        pointer=registry.get_pointer(),
        rollback_target=registry.get_rollback_target(),
        target=get_query_param("target"),
        training_state=get_training_state(store),
        training_failures=get_training_failures(store),
        activation_failure=failure if failure and time.time() - failure.time < DAY else None,
        render_importance_chart=_render_importance_chart,
    )


@blueprint.post("/generations/train")
def request_training() -> Response:
    """Request a run of the retrain job unless one is under way. Return a redirect to the list."""
    store = get_container().store
    if next(store.articles.scan(), None) is None:
        raise ConflictError("There is nothing to train on; import or publish articles first")
    if get_training_state(store) != "idle":
        return redirect_to("generations.show_generations", done="already_requested")
    record_action(store, g.operator, "request_training")
    request_run(store, RETRAIN)
    return redirect_to("generations.show_generations", done="requested")


@blueprint.post("/generations/<generation_id>/activate")
def activate_generation(generation_id: str) -> Response:
    """Activate the generation, and return a redirect to the list."""
    return _switch_generation(generation_id, is_rollback=False)


@blueprint.post("/generations/<generation_id>/roll-back")
def roll_back_generation(generation_id: str) -> Response:
    """Roll back to the generation, and return a redirect to the list."""
    return _switch_generation(generation_id, is_rollback=True)


def _switch_generation(target_id: str, *, is_rollback: bool) -> Response:
    """Activate `target_id`, provided that the query parameter `active` is still the active id."""
    container, operator = get_container(), g.operator
    store, registry = container.store, container.cache.model_registry
    registry.get_record(target_id)
    active_id = registry.get_pointer().generation
    if active_id != get_query_param("active"):
        done = "already_active" if active_id == target_id else "stale"
        return redirect_to("generations.show_generations", done=done, target=target_id)

    FAILURES.delete(store, _ACTIVATION_FAILURE_ID)
    context = AppContext(container.settings, store)
    # In a thread, because updating derived data can outlast the browser's timeout.
    future = run_in_background(
        lambda: activate.activate_generation(context, target_id, operator, is_rollback=is_rollback),
        lambda error: container.metrics.record_error(_ACTIVATION_FAILURE_ID, describe_error(error)),
    )
    if wait([future], WAIT_TIMEOUT_SECONDS).done:
        future.result()
    return redirect_to("generations.show_generations", done="activated", target=target_id)


def _render_importance_chart(blend: BlendReport) -> Markup:
    importances = sorted(blend.importances.items(), key=lambda item: -item[1])
    bars = [Bar(name, fraction) for name, fraction in importances[:_MAX_CHART_FEATURES]]
    return render_bar_chart("Share of the trees' gain", bars, "{:.0%}".format)
