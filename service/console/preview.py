"""The preview of a rule or a withdrawal on a real feed, and its confirmation."""

import time
from contextlib import suppress

from flask import Blueprint, g, request
from msgspec import structs
from werkzeug import Response

from indexer.repositories.rules import list_rules
from newsstand.data.rules import Rule
from newsstand.errors import ConflictError, InvalidInputError, NotFoundError
from newsstand.reranking.editorial import MAX_BOOSTED_PER_LABEL
from newsstand.timestamps import format_time
from service.console.articles import load_article
from service.console.pages import (
    format_form_error,
    get_container,
    get_query_param,
    redirect_to,
    render_page,
)
from service.console.rule_form import AMOUNT_FIELD_BY_ACTION, FIELD_LABELS, RuleForm
from service.console.users import FEED_LENGTH, get_recent_user_ids, load_assignment
from service.serving.queries import FeedQuery
from service.serving.rule_matches import RuleMatcher

_MAX_PREVIEW_LENGTH = 100

blueprint = Blueprint("preview", __name__)


@blueprint.get("/rules/preview")
def show_preview() -> Response | str:
    """Return the page that compares the feed of `user_id` without and with the form's rule."""
    form, user_id = RuleForm.parse(request.args), get_query_param("user_id")
    container, rule = get_container(), form.to_rule()
    if form.hours:  # With a fixed end in its URL, revisiting the page confirms the same rule.
        return _redirect_to_preview(form.with_end_time())

    stored_rules = {other.id: other for other in list_rules(container.store)}
    replaced_rules = [] if form.action == "withdraw" else _find_replaced_rules(rule)
    new_rules = {id: other for id, other in stored_rules.items() if other not in replaced_rules}
    new_rules.setdefault(rule.id, structs.replace(rule, starts_at=format_time(time.time() - 0.01)))
    assignment = load_assignment(user_id)
    limit = min(max(FEED_LENGTH, rule.position or 0), _MAX_PREVIEW_LENGTH)
    query = FeedQuery(assignment.user_id, limit, policy=assignment.policy, is_paginated=False)
    matcher = RuleMatcher(container.cache, [rule])
    return _render_form(
        "preview",
        form=form,
        rule=rule,
        article=load_article(form.value) if form.subject == "article_id" else None,
        is_stored=rule.id in stored_rules and form.action != "withdraw",
        replaced_rules=replaced_rules,
        match=matcher.match(rule),
        suggestions=matcher.suggest_values(rule),
        max_boosted_count=MAX_BOOSTED_PER_LABEL,
        user_id=user_id,
        assignment=assignment,
        recent_user_ids=get_recent_user_ids(),
        feed_before=container.recommendations.get_feed(query, rules=stored_rules),
        feed_after=container.recommendations.get_feed(query, rules=new_rules),
    )


@blueprint.post("/rules/preview")
def update_preview() -> Response:
    """Return a redirect to the preview of the edited form, which keeps its token out of the URL."""
    return _redirect_to_preview(RuleForm.parse(request.values))


@blueprint.post("/rules")
def confirm_preview() -> Response:
    """Create the rule or withdraw the article, and return a redirect to the result."""
    form, container = RuleForm.parse(request.values), get_container()
    rule = form.to_rule()  # Also validates a withdrawal.
    if form.action == "withdraw":
        is_changed = container.ingestion.set_withdrawn(form.value, True, g.operator, form.note)
        done = "withdrawn" if is_changed else "already_withdrawn"
        return redirect_to("articles.show_article", id=form.value, done=done)
    container.admin.create_rule(form.to_rule_input(), g.operator)
    for other in _find_replaced_rules(rule):
        if other.id in request.form.getlist("replaces"):
            with suppress(NotFoundError):  # A concurrent request has ended it.
                container.admin.end_rule(other.id, g.operator)
    return redirect_to("rules.show_rules", done="created", rule=rule.id)


@blueprint.errorhandler(InvalidInputError)
@blueprint.errorhandler(ConflictError)
def show_form_error(error: InvalidInputError | ConflictError) -> tuple[str, int]:
    """Return the form with its submitted values and the error."""
    labels = FIELD_LABELS | (
        {"note": "Reason"} if request.values.get("action") == "withdraw" else {}
    )
    article_id = request.values.get("value", "")
    article = get_container().store.articles.get_many([article_id]).get(article_id)
    message = format_form_error(error, labels)
    return _render_form("rule_error", error_message=message, form=None, article=article), 422


def _redirect_to_preview(form: RuleForm) -> Response:
    user_id = request.values.get("user_id") or None
    return redirect_to("preview.show_preview", **form.get_fields(), user_id=user_id)


def _render_form(template_name: str, error_message: str = "", **context: object) -> str:
    action = request.values.get("action", "")
    amount_field = AMOUNT_FIELD_BY_ACTION.get(action)
    return render_page(
        template_name,
        error_message,
        values={"amount": request.values.get(f"amount-{action}", ""), **request.values},
        amount_label=amount_field and FIELD_LABELS[amount_field],
        **context,
    )


def _find_replaced_rules(rule: Rule) -> list[Rule]:
    """Return the other rules with the action and the target of `rule`, at overlapping times."""
    start, end = rule.time_range
    return [
        other
        for other in list_rules(get_container().store)
        if (other.action, other.subject, other.value) == (rule.action, rule.subject, rule.value)
        and other.id != rule.id
        and other.time_range[0] < end
        and start < other.time_range[1]
    ]
