// A feed on /v1/feed, with further pages on scrolling or on a click.

const PAGINATION_MODES = ["scroll", "button", "none"];

class FeedWidget extends ListWidget {
  #root;
  #pagination;
  #lists = {};
  #lastSectionName = "personal";
  #footer = Object.assign(createElement("p", "ns-end"), { role: "status" });
  #footerObserver = new IntersectionObserver(
    (entries) => entries.at(-1).isIntersecting && this.#loadNextPage(),
    {
      rootMargin: "600px",
    },
  );

  constructor(root, options) {
    const { pagination = "scroll" } = options;
    if (!(root instanceof Element))
      throw new TypeError("Newsstand: the first argument of mount must be an element");
    if (!PAGINATION_MODES.includes(pagination)) {
      throw new TypeError(`Newsstand: options.pagination must be one of ${PAGINATION_MODES.join(", ")}`);
    }
    super([root], options, "feed");
    this.#root = root;
    this.#pagination = pagination;
  }

  describeRequest(parameters, isFirstPage) {
    return {
      path: "feed",
      body: { ...parameters, cursor: isFirstPage ? undefined : this.responses.at(-1).next_cursor },
    };
  }

  getRetainedResponses(firstResponse) {
    const storyIds = new Set(firstResponse.items.map((item) => item.story_id));
    const isRetained = (item) => item.type === "ad" || !storyIds.has(item.story_id);
    return this.responses
      .slice(1)
      .map((response) => ({ ...response, items: response.items.filter(isRetained) }));
  }

  clearContent() {
    this.#footerObserver.disconnect();
    this.#lists = {};
    this.#lastSectionName = "personal";
    this.#root.replaceChildren();
  }

  renderResponse({ items, request_id: requestId, next_cursor: cursor }) {
    this.#setFooter();
    for (const item of items) {
      if (item.type === "ad") this.#appendAdSlot(item);
      else
        this.#getOrCreateList(item.placed === "top" ? "top" : "personal").append(
          this.createCard(item, requestId),
        );
    }
    if (this.#pagination === "none") return;
    if (!cursor) this.#setFooter(this.messages.end);
    else if (this.#pagination === "scroll") this.#footerObserver.observe(this.#footer);
    else this.#setFooter(createButton("ns-more", this.messages.more, () => this.#loadNextPage()));
  }

  renderError(message) {
    this.#setFooter(message);
  }

  #loadNextPage() {
    this.#setFooter();
    this.loadPage(false);
  }

  #setFooter(...content) {
    this.#footerObserver.disconnect();
    if (this.#footer.parentNode !== this.#root) this.#root.replaceChildren(this.#footer);
    this.#footer.replaceChildren(...content);
  }

  #appendAdSlot(item) {
    const slot = createElement("li", "ns-ad");
    slot.dataset.position = item.position;
    this.#getOrCreateList(this.#lastSectionName).append(slot);
    this.options.renderAd?.(slot, item);
  }

  #getOrCreateList(name) {
    this.#lastSectionName = name;
    if (!this.#lists[name]) {
      const section = createSection(`ns-${name}`, this.messages[name]);
      this.#lists[name] = section.lastChild;
      this.#footer.before(section);
    }
    return this.#lists[name];
  }
}
