"""The list of editorial rules, and ending and reordering them."""

from flask import Blueprint, g, request
from msgspec import Struct
from werkzeug import Response

from indexer.repositories.rules import list_rules
from newsstand.data.rules import Position, sort_by_placement
from newsstand.data.selectors import BUILT_IN_NAMES, Selector, format_selector
from newsstand.data.validation import convert_fields
from newsstand.errors import NotFoundError
from service.console.pages import get_container, get_query_param, redirect_to, render_page
from service.serving.rule_matches import RuleMatcher

_MAX_SUGGESTED_LABELS = 500

blueprint = Blueprint("rules", __name__)


class MoveForm(Struct):
    """The new position of a top story."""

    position: Position


@blueprint.get("/rules")
def show_rules() -> str:
    """Return the page of the active and scheduled rules. `rule` is the one just created."""
    rules = sort_by_placement(list_rules(get_container().store))
    matcher = RuleMatcher(get_container().cache, rules)
    return render_page(
        "rules",
        rules=rules,
        matcher=matcher,
        created_rule=next((rule for rule in rules if rule.id == get_query_param("rule")), None),
        label_options=[
            (
                value if name in BUILT_IN_NAMES else format_selector(Selector(name, (value,))),
                name,
                count,
            )
            for (name, value), count in matcher.label_counts.most_common(_MAX_SUGGESTED_LABELS)
        ],
    )


@blueprint.post("/rules/<rule_id>/end")
def end_rule(rule_id: str) -> Response:
    """End the rule, and return a redirect to the list."""
    get_container().admin.end_rule(rule_id, g.operator)
    return redirect_to("rules.show_rules", done="ended")


@blueprint.post("/rules/<rule_id>/move")
def move_top_story(rule_id: str) -> Response:
    """Put the top story at `position`, and return a redirect to the list."""
    position = convert_fields(request.args.to_dict(), MoveForm).position
    get_container().admin.move_top_story(rule_id, position, g.operator)
    return redirect_to("rules.show_rules", done="moved")


@blueprint.errorhandler(NotFoundError)
def handle_ended_rule(_: NotFoundError) -> Response:
    """Return a redirect to the list, for a form that names a rule that has since ended."""
    return redirect_to("rules.show_rules", done="already_ended")
