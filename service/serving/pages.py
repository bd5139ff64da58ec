"""Whole pages: several lists from one read of the user, with no story twice."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from newsstand.data.records import hash_article_id
from newsstand.data.requests import FeedRequest
from newsstand.errors import NotFoundError
from service.serving.queries import FeedQuery, ListContext
from service.serving.recommendations import RecommendationService
from service.serving.related import RelatedService
from service.serving.responses import FeedResponse, PageModule, PageResponse, build_response

ModuleType = Literal["feed", "trending", "latest", "related", "story"]
ARTICLE_MODULE_TYPES = ("related", "story")
"""The types that require an `article_id`."""


class ModuleQuery(NamedTuple):
    """One module of a page. Its name is the `surface` of `query`."""

    type: ModuleType
    query: FeedQuery
    article_id: str = ""
    """The article of a `related` or `story` module."""


class PageService:
    """Fills a page's modules in order, so that an earlier module has the first choice."""

    def __init__(self, recommendations: RecommendationService, related: RelatedService) -> None:
        self._recommendations, self._related = recommendations, related

    def get_page(self, user_query: FeedQuery, modules: Sequence[ModuleQuery]) -> PageResponse:
        """Return the page of the user in `user_query`, and log each module as a list."""
        context = self._recommendations.load_context(user_query)
        # The user is already reading the article of a related or story module.
        source_keys = [
            hash_article_id(module.article_id) for module in modules if module.article_id
        ]
        stories_by_module = _reserve_pins(context, modules, source_keys)
        page_modules = []
        for index, module in enumerate(modules):
            stories_by_module[index] = {}
            shown = {key: id for stories in stories_by_module for key, id in stories.items()}
            query = replace(
                module.query, shown_keys=[*source_keys, *shown], shown_story_ids={*shown.values()}
            )
            response = self._serve_module(context, module._replace(query=query))
            items = response.articles
            stories_by_module[index] = {hash_article_id(item.id): item.story_id for item in items}
            page_modules.append(
                PageModule(
                    query.surface, response.request_id, response.strategy, items, response.skipped
                )
            )
        return PageResponse(
            context.snapshot.generation.id, context.user.variant or None, page_modules
        )

    def _serve_module(self, context: ListContext, module: ModuleQuery) -> FeedResponse:
        if module.type == "feed":
            return self._recommendations.serve_feed(context, module.query)
        if module.type == "trending" or module.type == "latest":
            return self._recommendations.serve_top_list(context, module.query, module.type)
        serve = self._related.serve_story if module.type == "story" else self._related.serve_related
        try:
            return serve(context, module.article_id, module.query)
        except NotFoundError:  # An article that was just withdrawn must not fail the whole page.
            request_id = module.query.build_request_id()
            return build_response(context.snapshot.catalogue, module.type, {}, request_id)


def _reserve_pins(
    context: ListContext, modules: Sequence[ModuleQuery], excluded_keys: Sequence[int]
) -> list[dict[int, str]]:
    """Return each module's top and pinned articles, as story ids by article key.

    Each goes to the first feed module that has its position, even if another type precedes that.
    """
    catalogue, reserved_keys = context.snapshot.catalogue, [*excluded_keys]
    stories_by_module: list[dict[int, str]] = [{} for _ in modules]
    for (module_type, query, _), stories in zip(modules, stories_by_module, strict=True):
        if module_type == "feed":
            request = FeedRequest(
                context.now, query.limit, context_keys=[*reserved_keys, *query.excluded_keys]
            )
            _, pins = context.rule_set.apply_rules(
                context.get_pool(query.filters), context.user.context, request
            )
            stories |= {catalogue.keys[pin.row]: catalogue.stories.ids[pin.row] for pin in pins}
            reserved_keys += stories
    return stories_by_module
