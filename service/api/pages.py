"""The route that fills a whole page. Once ready, it responds while the store is down."""

from dataclasses import replace
from typing import Annotated

from msgspec import Meta, field

from newsstand.catalogue import Catalogue
from newsstand.data.requests import Filters
from newsstand.data.schemas import Id
from newsstand.data.selectors import parse_selectors
from newsstand.data.surfaces import Surface
from newsstand.errors import InvalidInputError
from service.api.parameters import (
    Consent,
    ExcludedIds,
    Explain,
    FilterParameters,
    RecentIds,
    SelectionParameters,
    build_user_query,
    parse_article_ids,
)
from service.auth.authenticator import Principal
from service.http.routing import RequestContext, Routes
from service.serving.pages import ARTICLE_MODULE_TYPES, ModuleQuery, ModuleType
from service.serving.queries import FeedQuery
from service.serving.responses import PageResponse

routes = Routes("Feeds")

MAX_MODULES = 20
MAX_PAGE_ARTICLES = 500


class ModuleParameters(SelectionParameters, kw_only=True):
    """One list of a page. Its `name` is its surface."""

    name: Surface
    type: ModuleType
    article_id: Id | None = None

    def build_query(
        self, page_query: FeedQuery, catalogue: Catalogue, principal: Principal
    ) -> ModuleQuery:
        """Return `page_query` with this module's size, and its filters and exclusions added."""
        if self.type in ARTICLE_MODULE_TYPES and self.article_id is None:
            raise InvalidInputError(f"article_id: a {self.type} module requires this field")
        if self.type not in ARTICLE_MODULE_TYPES and self.article_id is not None:
            raise InvalidInputError(f"article_id: a {self.type} module does not accept this field")
        query = replace(
            page_query,
            limit=self.limit,
            filters=self.build_filters(catalogue, principal).add_selectors(
                page_query.filters.selectors
            ),
            exclude=[*page_query.exclude, *parse_article_ids("exclude", self.exclude, catalogue)],
            surface=self.name,
        )
        return ModuleQuery(
            self.type, query, "" if self.article_id is None else str(self.article_id)
        )


class PageParameters(FilterParameters, kw_only=True):
    """The parameters of `/v1/page`. `filter` and `exclude` apply to every module."""

    modules: Annotated[
        list[ModuleParameters],
        Meta(
            min_length=1,
            max_length=MAX_MODULES,
            description=f"With distinct names, and limits that sum to at most {MAX_PAGE_ARTICLES}.",
        ),
    ]
    user_id: Id | None = None
    consent: Consent = True
    recent: RecentIds = field(default_factory=list)
    exclude: ExcludedIds = field(default_factory=list)
    explain: Explain = False


@routes.add("POST", "/v1/page", "read", allows_user_token=True, needs_store=False)
def get_page(context: RequestContext, body: PageParameters) -> PageResponse:
    """Return several lists for one user, with no story twice.

    Modules are filled in order. They have no ad slots and no cursors.
    """
    context.container.cache.require_ready()
    catalogue = context.container.cache.snapshot.catalogue
    if (article_count := sum(module.limit for module in body.modules)) > MAX_PAGE_ARTICLES:
        raise InvalidInputError(
            f"modules: the limits sum to {article_count}; at most {MAX_PAGE_ARTICLES} are allowed"
        )
    page_query = replace(
        build_user_query(body, catalogue, context.principal),
        filters=Filters(parse_selectors(body.filter, "filter")),
        exclude=parse_article_ids("exclude", body.exclude, catalogue),
        is_paginated=False,
    )
    modules: dict[str, ModuleQuery] = {}
    for index, module in enumerate(body.modules):
        try:
            if module.name in modules:
                raise InvalidInputError(f"name: an earlier module is also named {module.name!r}")
            modules[module.name] = module.build_query(page_query, catalogue, context.principal)
        except InvalidInputError as error:
            raise InvalidInputError(f"modules[{index}].{error}") from error
    return context.container.pages.get_page(page_query, list(modules.values()))
