"""Serving the articles related to one article, and the rest of its story."""

from dataclasses import replace
from functools import partial

from newsstand.data.records import Article, hash_article_id
from newsstand.data.requests import FeedRequest
from newsstand.errors import NotFoundError
from newsstand.logging_config import REQUEST_ID
from newsstand.models.relatedness import EncodedArticle
from newsstand.pipeline.related import RelatedFinder, RelatedItem
from service.cache.serving_cache import ServingCache
from service.serving.archive import Archive
from service.serving.queries import FeedQuery, ListContext
from service.serving.recommendations import RecommendationService
from service.serving.responses import FeedItem, FeedResponse, build_feed_item, build_response
from service.serving.stories import load_thread

_SAME_STORY_REASON = "More on this story"


class RelatedService:
    """Serves related lists. The fallback is the trending list."""

    def __init__(self, cache: ServingCache, recommendations: RecommendationService) -> None:
        self._cache, self._archive, self._recommendations = cache, Archive(cache), recommendations

    def get_related(self, article_id: str, query: FeedQuery) -> FeedResponse:
        """Return the articles related to `article_id`, or raise `NotFoundError`."""
        context = self._recommendations.load_context(query)
        return self.serve_related(context, article_id, query, REQUEST_ID.get())

    def serve_related(
        self, context: ListContext, article_id: str, query: FeedQuery, request_id: str = ""
    ) -> FeedResponse:
        """Return the related list of the user in `context`, and log it."""
        catalogue, now, user = context.snapshot.catalogue, context.now, context.user
        source = self._load_source(context, article_id)
        with self._recommendations.fall_back_on_error("related"):
            items = {}
            for index, related in enumerate(self._find_items(context, source, query)):
                items[index] = build_feed_item(
                    related.article, related.score, catalogue.settings, now
                )
                if query.explain:
                    items[index].reasons = _list_reasons(related, source[0])
            response = build_response(
                catalogue, "related", items, query.build_request_id(request_id)
            )
            response.variant = user.variant or None
            self._recommendations.log_served(response, catalogue, user, now, range(len(items)), [])
            return response
        query = replace(query, exclude=[*query.exclude, article_id])
        return self._recommendations.serve_top_list(
            context, query, "trending", request_id, "fallback"
        )

    def serve_story(self, context: ListContext, article_id: str, query: FeedQuery) -> FeedResponse:
        """Return the other reports of the article's story, newest first, and log them."""
        catalogue, now, user = context.snapshot.catalogue, context.now, context.user
        source, _ = self._load_source(context, article_id)
        filters, excluded_keys = context.restrict_filters(query.filters), {*query.excluded_keys}
        report_ids = {*source.get_story_links().report_ids}
        items: dict[int, FeedItem] = {}
        for article in load_thread(self._cache, source.effective_story_id, now, context.is_hidden):
            links = article.get_story_links()
            if not (filters.matches(article, now) and report_ids.isdisjoint(links.report_ids)):
                continue
            report_ids.update(links.report_ids)
            if len(items) < query.limit and hash_article_id(article.id) not in excluded_keys:
                item = items[len(items)] = build_feed_item(article, 0.0, catalogue.settings, now)
                item.update = article.effective_published_at > source.effective_published_at
                item.reasons = [_SAME_STORY_REASON] if query.explain else None
        response = build_response(catalogue, "story", items, query.build_request_id(), user)
        self._recommendations.log_served(response, catalogue, user, now, range(len(items)), [])
        return response

    def _load_source(self, context: ListContext, article_id: str) -> EncodedArticle:
        source = self._archive.load_article(context.snapshot.catalogue, article_id)
        if source is None or context.is_hidden(source[0]):
            raise NotFoundError(f"article_id: there is no article {article_id!r}")
        return source

    def _find_items(
        self, context: ListContext, source: EncodedArticle, query: FeedQuery
    ) -> list[RelatedItem]:
        pool = context.get_pool(query.filters)
        model = self._archive.get_relatedness_model(pool.catalogue)
        request = FeedRequest(
            context.now,
            query.limit,
            policy=context.user.policy,
            context_keys=query.excluded_keys,
            shown_story_ids=query.shown_story_ids,
            preferences=context.user.preferences,
        )
        search_archive = partial(self._archive.search, pool, model, source[0])
        return RelatedFinder(
            pool, context.user.context, request, source, model, search_archive, context.is_hidden
        ).find_items()


def _list_reasons(item: RelatedItem, source: Article) -> list[str]:
    is_same_story = item.article.effective_story_id == source.effective_story_id
    reason = _SAME_STORY_REASON if is_same_story else "Similar to this article"
    return [reason, "Close to your interests"] if item.matches_interests else [reason]
