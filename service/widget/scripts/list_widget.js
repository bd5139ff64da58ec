// What the feed and the page of modules share: loading, cards, their events, and restoration.

const MAX_EXCLUDED_IDS = 1000;
const REPEATED_CLICK_MS = 5 * SECOND_MS;

// The widgets load one at a time, so that each can exclude what the others show.
const distinctWidgets = new Set();
const runDistinctLoad = createTaskQueue();

/**
 * A subclass implements `describeRequest(parameters, isFirstPage)`, `clearContent()`,
 * `renderResponse(response)` and `renderError(message)`.
 */
class ListWidget {
  responses = [];
  #roots;
  #cards = [];
  /** The user for whom `responses` were served. */
  #userId;
  #abortController = new AbortController();
  #runLoad;
  #isLoading = false;
  #client;
  #queue;
  #impressions;
  #timeAway;
  #preferenceEditor;
  /** Identifies the widget within its page. Undefined without consent. */
  #snapshotKey;
  #mountEntryKey = getHistoryEntryKey();

  /** `listKey` is a JSON value that identifies the lists within the page. */
  constructor(roots, options, listKey) {
    const { signal } = this.#abortController;
    this.options = options;
    this.messages = getMessages(options);
    this.#roots = roots;
    this.#client = new ApiClient(options, signal);
    this.#queue = new EventQueue(this.#client, signal);
    this.#impressions = new ImpressionTracker(this.#queue, signal);
    this.#timeAway = new TimeAwayTracker(this.#client, this.#queue, options, signal);
    this.#runLoad = options.distinct === false ? createTaskQueue() : runDistinctLoad;
    if (options.distinct !== false) distinctWidgets.add(this);
    if (!this.#client.hasConsent) return;

    if (options.controls) {
      this.#preferenceEditor = new PreferenceEditor(
        this.#client,
        this.messages,
        () => this.#applyPreferences(),
        signal,
      );
    }
    this.#snapshotKey = JSON.stringify([roots[0].id || distinctWidgets.size, listKey, options.query]);
    observeVisibility({ onHide: () => this.#saveSnapshot(getHistoryEntryKey()) }, signal);
    this.#client.addEventListener(
      "token",
      () => this.#hasOtherUser && !this.#isLoading && this.loadPage(true),
    );
    // The user may have signed in or out while the page was in the back/forward cache.
    addEventListener("pageshow", (event) => event.persisted && this.#client.renewToken().catch(logWarning), {
      signal,
    });
  }

  /** Restore the lists that the user left, or else load them. */
  start() {
    const snapshot = this.#snapshotKey && loadSnapshot(this.#snapshotKey);
    this.#runLoadTask(async () => {
      await this.#client.ensureToken();
      if (snapshot && snapshot.userId === this.#client.userId) this.#restoreSnapshot(snapshot);
      else await this.#fetchAndRender(true);
      this.#queue.flush();
    });
  }

  /** Load the first page with a new token. Resolves to false on failure, and the content stays. */
  refresh({ keepPosition = false } = {}) {
    this.#impressions.flush();
    return this.#runLoadTask(async () => {
      await this.#client.renewToken().catch(logWarning);
      await this.#fetchAndRender(true, keepPosition);
    });
  }

  destroy() {
    this.#saveSnapshot(this.#mountEntryKey); // A single-page app has already changed the entry.
    this.#clear();
    this.#abortController.abort();
    distinctWidgets.delete(this);
    for (const root of this.#roots) root.removeAttribute("aria-busy");
  }

  loadPage(isFirstPage) {
    // A refresh that precedes this load may leave no cursor.
    const hasPage = () => isFirstPage || this.responses.at(-1)?.next_cursor;
    return this.#runLoadTask(() => hasPage() && this.#fetchAndRender(isFirstPage), isFirstPage);
  }

  /** Return the responses to show after `firstResponse` on `refresh({keepPosition: true})`. */
  getRetainedResponses() {
    return [];
  }

  /** Return the element of `item`, and track it. */
  createCard(item, requestId) {
    const card = { item, requestId, key: `${requestId} ${item.id}`, userId: this.#userId, selectors: [] };
    card.element = createCardElement(item, this.options, this.messages, (event) =>
      this.#handleOpen(card, event),
    );
    this.options.decorate?.(card.element, item);
    if (this.#preferenceEditor) {
      const { controls } = this.options;
      card.selectors = getItemSelectors(item, controls === true ? DEFAULT_CONTROL_NAMES : controls);
    }
    if (card.selectors.length)
      card.element.append(createCardMenu(card.selectors, this.#preferenceEditor, this.messages));
    this.#cards.push(card);
    this.#impressions.observe(card);
    return card.element;
  }

  get #hasOtherUser() {
    return this.responses.length > 0 && this.#userId !== this.#client.userId;
  }

  /** Run `task` after the earlier loads. Resolves to whether it succeeded. */
  #runLoadTask(task, isFirstPage = true) {
    const { signal } = this.#abortController;
    return this.#runLoad(async () => {
      try {
        signal.throwIfAborted();
        this.#setLoading(true);
        await task();
        return true;
      } catch (error) {
        if (signal.aborted) return false;
        logWarning(error);
        if (this.#hasOtherUser) this.#clear();
        if (!isFirstPage || !this.responses.length) this.#showRetryButton();
        return false;
      } finally {
        if (!signal.aborted) this.#setLoading(false);
      }
    });
  }

  #setLoading(isLoading) {
    this.#isLoading = isLoading;
    for (const root of this.#roots) root.ariaBusy = isLoading ? "true" : null;
  }

  #showRetryButton() {
    const message = createElement("span", "", `${this.messages.failed} `);
    message.append(
      createButton(
        "ns-retry",
        this.messages.retry,
        () => (message.remove(), this.loadPage(!this.responses.length)),
      ),
    );
    this.renderError(message);
  }

  async #fetchAndRender(isFirstPage, keepPosition = false) {
    const client = this.#client;
    await client.ensureToken();
    const unsentReadIds = await this.#queue.flushReads();
    let userId;
    const response = await client.sendRequest((tokenUserId) => {
      userId = tokenUserId;
      isFirstPage ||= this.#hasOtherUser || !this.responses.length; // A cursor is valid for one user.
      const exclude = this.#getExcludedIds(unsentReadIds, isFirstPage);
      return this.describeRequest(
        { ...this.options.query, user_id: userId, consent: client.hasConsent, exclude },
        isFirstPage,
      );
    });
    this.#abortController.signal.throwIfAborted();
    if (!isFirstPage) return this.#appendResponse(response);

    const anchors = keepPosition ? getScrollAnchors(this.#cards) : [];
    const retainedResponses = keepPosition && !this.#hasOtherUser ? this.getRetainedResponses(response) : [];
    this.#replaceResponses(userId, [response, ...retainedResponses], anchors);
  }

  #getExcludedIds(unsentReadIds, isFirstPage) {
    const widgets = distinctWidgets.has(this) ? [...distinctWidgets].filter((widget) => widget !== this) : [];
    const getIds = (cards) => cards.map(({ item }) => item.id);
    // After a refresh that keeps the position, the cursor does not cover the first page.
    const firstPageCards = isFirstPage
      ? []
      : this.#cards.filter(({ requestId }) => requestId === this.responses[0].request_id);
    const ids = [this.options.query?.exclude ?? [], unsentReadIds, getIds(firstPageCards)].flat();
    return [...new Set([...ids, ...widgets.flatMap((widget) => getIds(widget.#cards))])].slice(
      0,
      MAX_EXCLUDED_IDS,
    );
  }

  #replaceResponses(userId, responses, anchors) {
    this.#clear();
    this.#userId = userId;
    for (const response of responses) this.#appendResponse(response);
    restoreScrollPosition(this.#cards, anchors);
    this.#preferenceEditor?.load().catch(logWarning);
  }

  #appendResponse(response) {
    this.responses.push(response);
    this.renderResponse(response);
    try {
      this.options.onPage?.(response, this.responses.length - 1);
    } catch (error) {
      reportError(error); // The site's error is no failed load.
    }
  }

  #clear() {
    this.#impressions.disconnect();
    this.#cards = [];
    this.responses = [];
    this.clearContent();
  }

  #saveSnapshot(entryKey) {
    if (!this.#snapshotKey || !this.responses.length) return;
    const seenKeys = this.#cards.map(({ key }) => key).filter((key) => this.#impressions.seenKeys.has(key));
    const anchors = getScrollAnchors(this.#cards);
    saveSnapshot(entryKey, this.#snapshotKey, {
      userId: this.#userId,
      responses: this.responses,
      anchors,
      seenKeys,
    });
  }

  #restoreSnapshot({ userId, responses, anchors, seenKeys }) {
    this.#abortController.signal.throwIfAborted();
    this.#impressions.seenKeys = new Set(seenKeys);
    this.#replaceResponses(userId, responses, anchors);
  }

  #applyPreferences() {
    const { mute } = this.#preferenceEditor.preferences;
    for (const { element, selectors } of this.#cards)
      setCardMuted(
        element,
        selectors.some((selector) => mute.includes(selector)),
      );
    for (const root of this.#roots) this.#preferenceEditor.updateButtons(root);
  }

  #handleOpen(card, event) {
    const { item, requestId } = card;
    const isRepeated = performance.now() - card.clickedAt < REPEATED_CLICK_MS;
    card.clickedAt = performance.now();
    if (!isRepeated) {
      this.#impressions.recordImpression(card);
      this.#impressions.flush();
      this.#queue.add({ type: "click", article_id: item.id, request_id: requestId });
    }
    const reported = this.#queue.flush();
    if (event.button || event.ctrlKey || event.metaKey) return; // It opens in a background tab.
    this.options.onOpen?.(item, event, reported);
    if (!event.defaultPrevented) this.#timeAway.recordClick(item);
  }
}
