// One view event for each read, with the time that the article was visible, or else the time away.
// A stored event cannot be changed, so the view is held until the read ends.

// The server counts events on an article that are 30 minutes apart as two reads.
const MAX_READ_MS = 29 * MINUTE_MS;
const CHECKPOINT_INTERVAL_MS = 5 * SECOND_MS;
const MAX_NAVIGATION_DELAY_MS = MINUTE_MS;

// A mobile browser discards a hidden page with no further event.
const mustEndReadOnHide = () => !window.fetchLater && matchMedia("(pointer: coarse)").matches;

const readingTrackers = new Map();

/** Return the tracker of `articleId`, starting one unless this page already has it. */
function trackReading(articleId, options) {
  articleId = String(articleId);
  if (!hasConsent(options)) {
    clearStores();
    return { stop: async () => {} };
  }
  if (!readingTrackers.has(articleId)) readingTrackers.set(articleId, new ReadingTracker(articleId, options));
  return readingTrackers.get(articleId);
}

class ReadingTracker {
  #articleId;
  #queue;
  #abortController = new AbortController();
  #discardController;
  #checkpointTimer;
  #endTimer;
  /** {id, startTime, dwellMs, visibleSince}. `visibleSince` is undefined while the page is hidden. */
  #read;

  constructor(articleId, options) {
    const { signal } = this.#abortController;
    const client = new ApiClient(options, signal);
    this.#articleId = articleId;
    this.#queue = new EventQueue(client, signal);
    stores.departures.delete(articleId);
    observeVisibility({ onShow: () => this.#resumeRead(), onHide: () => this.#pauseRead() }, signal);
    addEventListener("pagehide", () => this.#endRead(), { signal });
    client.addEventListener("token", () => this.#read && !isPageVisible() && this.#pauseRead());
    if (isPageVisible()) this.#resumeRead();
    this.#queue.flush();
  }

  async stop() {
    if (this.#abortController.signal.aborted) return;
    this.#abortController.abort();
    readingTrackers.delete(this.#articleId);
    await this.#endRead();
  }

  #resumeRead() {
    if (this.#read && Date.now() - this.#read.startTime >= MAX_READ_MS) this.#endRead();
    if (!this.#read) {
      this.#read = { id: generateId(), startTime: Date.now(), dwellMs: 0 };
      this.#checkpointTimer = setInterval(() => isPageVisible() && this.#saveRead(), CHECKPOINT_INTERVAL_MS);
      this.#endTimer = setTimeout(() => this.#endRead(), MAX_READ_MS);
    }
    this.#discardController?.abort();
    this.#read.visibleSince ??= performance.now();
    this.#saveRead();
  }

  #pauseRead() {
    if (!this.#read) return;
    if (mustEndReadOnHide()) return void this.#endRead();
    const entry = this.#saveRead();
    this.#read.visibleSince = undefined;
    this.#discardController?.abort();
    this.#discardController = new AbortController();
    this.#queue.sendOnDiscard(entry, this.#discardController.signal);
  }

  #endRead() {
    if (!this.#read) return undefined;
    this.#saveRead({ isFinal: true });
    this.#read = undefined;
    clearInterval(this.#checkpointTimer);
    clearTimeout(this.#endTimer);
    this.#discardController?.abort();
    return this.#queue.flush();
  }

  /** Store the view, so that another page sends it if this one crashes. */
  #saveRead({ isFinal = false } = {}) {
    const read = this.#read;
    if (read.visibleSince !== undefined) {
      const now = performance.now();
      read.dwellMs = Math.min(read.dwellMs + now - read.visibleSince, MAX_READ_MS);
      read.visibleSince = now;
    }
    const heldUntil = isFinal ? undefined : read.startTime + MAX_READ_MS;
    const event = { ...buildView(this.#articleId, read.dwellMs), event_id: read.id };
    return this.#queue.add(event, { time: read.startTime, heldUntil });
  }
}

/**
 * Measures a read from the click that leaves this page to the user's return.
 *
 * The departure is stored for all tabs, so that a `ReadingTracker` in any of them supersedes it.
 */
class TimeAwayTracker {
  #client;
  #queue;
  #options;
  #lastClick;

  constructor(client, queue, options, signal) {
    this.#client = client;
    this.#queue = queue;
    this.#options = options;
    if (!client.hasConsent || options.timeAway === false) return;
    observeVisibility({ onShow: () => this.#handleArrival(), onHide: () => this.#saveDeparture() }, signal);
    if (isPageVisible()) this.#handleArrival();
  }

  recordClick({ id: articleId, url: articleUrl }) {
    const { apiUrl, userId } = this.#client;
    this.#lastClick = {
      articleId,
      articleUrl,
      listUrl: removeFragment(location.href),
      time: Date.now(),
      apiUrl,
      userId,
    };
  }

  #saveDeparture() {
    const click = this.#lastClick;
    this.#lastClick = undefined;
    if (!click || Date.now() - click.time > MAX_NAVIGATION_DELAY_MS) return;
    stores.departures.set(click.articleId, click, MAX_READ_MS);
    stores.tab.set("openedArticleId", click.articleId, MAX_READ_MS);
  }

  #handleArrival() {
    const departures = new Map(stores.departures.getEntries());
    const departure = departures.get(stores.tab.get("openedArticleId"));
    if (departure?.apiUrl !== this.#client.apiUrl) return;
    const { articleId, time, userId } = departure;
    stores.departures.delete(articleId);
    stores.tab.delete("openedArticleId");
    if (isArticlePage(departure)) return void trackReading(articleId, this.#options);
    if (Date.now() <= time) return;
    this.#queue.add(buildView(articleId, Date.now() - time), { time, userId });
    this.#queue.flush();
  }
}

/** Return whether this page is the one that the click opened, directly or through a redirect. */
function isArticlePage({ articleUrl, listUrl }) {
  const pageUrl = removeFragment(location.href);
  if (pageUrl === listUrl) return false;
  return pageUrl === removeFragment(articleUrl) || (document.referrer === listUrl && !WAS_TRAVERSED_TO);
}

function buildView(articleId, dwellMs) {
  return { type: "view", article_id: articleId, dwell_seconds: Math.round(dwellMs) / SECOND_MS };
}
