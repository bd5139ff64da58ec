"""Editorial rules, and their audit log."""

from typing import Annotated

from msgspec import Meta, Struct, structs

from indexer.repositories import rules
from indexer.repositories.audit_log import AuditPage, get_audit_page
from newsstand.data.rules import Position, Rule, RuleInput
from service.http.routing import RequestContext, Routes
from service.serving.rule_matches import RuleMatcher

routes = Routes("Editorial rules")


class CheckedRule(Rule, frozen=True, omit_defaults=True):
    """An editorial rule, with a warning if it has no effect now."""

    warning: Annotated[str, Meta(description="Why the rule applies to no article now.")] = ""
    suggestions: Annotated[
        tuple[str, ...],
        Meta(description="Similar values that articles do have. Only set on creation."),
    ] = ()


class RuleList(Struct):
    """The active and scheduled rules, by start time."""

    rules: list[CheckedRule]


class MoveRequest(Struct, forbid_unknown_fields=True):
    """The new position of a top story."""

    position: Annotated[Position, Meta(description="Among the top stories, from 1.")]


class AuditParameters(Struct, forbid_unknown_fields=True):
    """The parameters of `/v1/audit`."""

    limit: Annotated[int, Meta(ge=1, le=10_000, description="The page size.")] = 100
    cursor: Annotated[str, Meta(max_length=64, description="An earlier `next_cursor`.")] = ""


@routes.add("POST", "/v1/rules", "publish", status=201)
def create_rule(context: RequestContext, body: RuleInput) -> CheckedRule:
    """Create a top, pin, boost, block or cap rule, and return it.

    Repeating the request returns the same rule. A time with no offset is in the setting `timezone`.
    """
    rule = context.container.admin.create_rule(body, context.principal.name)
    matcher = RuleMatcher(context.container.cache, [rule])
    warning = matcher.match(rule).warning
    suggestions = tuple(matcher.suggest_values(rule)) if warning else ()
    return CheckedRule(**structs.asdict(rule), warning=warning, suggestions=suggestions)


@routes.add("GET", "/v1/rules", "publish")
def list_rules(context: RequestContext) -> RuleList:
    """Return the active and scheduled rules."""
    stored = rules.list_rules(context.container.store)
    matcher = RuleMatcher(context.container.cache, stored)
    return RuleList(
        [
            CheckedRule(**structs.asdict(rule), warning=matcher.match(rule).warning)
            for rule in stored
        ]
    )


@routes.add("POST", "/v1/rules/{id}/move", "publish")
def move_top_story(context: RequestContext, id: str, body: MoveRequest) -> None:
    """Reorder the top stories, which are then numbered from 1. The operation is idempotent."""
    context.container.admin.move_top_story(id, body.position, context.principal.name)


@routes.add("DELETE", "/v1/rules/{id}", "publish")
def end_rule(context: RequestContext, id: str) -> None:
    """End a rule now."""
    context.container.admin.end_rule(id, context.principal.name)


@routes.add("GET", "/v1/audit", "publish")
def get_audit_log(context: RequestContext, query: AuditParameters) -> AuditPage:
    """Return who changed rules, withdrawals, experiments and generations, the latest first."""
    return get_audit_page(context.container.store, query.limit, query.cursor)
