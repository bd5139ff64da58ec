"""The route of a story's thread."""

from newsstand.data.requests import Filters
from service.api.feeds import load_token_filters
from service.api.parameters import FilterParameters
from service.http.routing import RequestContext, Routes
from service.serving.queries import FeedQuery
from service.serving.responses import StoryResponse
from service.serving.stories import load_story

routes = Routes("Feeds")


@routes.add("GET", "/v1/stories/{story_id}", "read", allows_user_token=True, needs_store=False)
def get_story(context: RequestContext, story_id: str, query: FilterParameters) -> StoryResponse:
    """Return a story's public articles, newest first, up to 500."""
    context.container.cache.require_ready()  # Until then, the block rules are not loaded.
    filters = load_token_filters(context, Filters(query.build_selectors(context.principal)))
    list_context = context.container.recommendations.load_context(FeedQuery())
    return load_story(context.container.cache, list_context, story_id, filters)
