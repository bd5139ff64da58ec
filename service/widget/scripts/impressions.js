// Impression events: which cards were in the viewport for long enough.

const MIN_VISIBLE_FRACTION = 0.5;
const MIN_VISIBLE_MS = 500;
const IMPRESSION_FLUSH_DELAY_MS = SECOND_MS;

/** Reports each card once, with one event for the cards of a list that are seen together. */
class ImpressionTracker {
  /** The `key` of each card that has had its impression. */
  seenKeys = new Set();
  #queue;
  #observer;
  #cardsByElement = new Map();
  #visibilityTimers = new Map();
  #pendingTimes = new Map();
  #flushTimer;

  constructor(queue, signal) {
    this.#queue = queue;
    this.#observer = new IntersectionObserver((entries) => entries.forEach(this.#handleIntersection), {
      threshold: [0, MIN_VISIBLE_FRACTION / 2, MIN_VISIBLE_FRACTION],
    });
    const restartTimers = () => [...this.#visibilityTimers.keys()].forEach(this.#restartTimer);
    observeVisibility({ onShow: restartTimers, onHide: () => (restartTimers(), this.flush()) }, signal);
  }

  observe(card) {
    if (this.seenKeys.has(card.key)) return;
    this.#cardsByElement.set(card.element, card);
    this.#observer.observe(card.element);
  }

  recordImpression(card) {
    if (this.seenKeys.has(card.key)) return;
    this.seenKeys.add(card.key);
    this.#observer.unobserve(card.element);
    this.#pendingTimes.set(card, Date.now());
    this.#flushTimer ??= setTimeout(() => this.flush(), IMPRESSION_FLUSH_DELAY_MS);
  }

  /** Queue the pending impressions in display order, and send the queue. */
  flush() {
    this.#flushTimer = clearTimeout(this.#flushTimer);
    const cards = [...this.#cardsByElement.values()].filter((card) => this.#pendingTimes.has(card));
    for (const requestId of new Set(cards.map((card) => card.requestId))) {
      const listCards = cards.filter((card) => card.requestId === requestId);
      this.#queue.add(
        { type: "impression", request_id: requestId, article_ids: listCards.map((card) => card.item.id) },
        {
          time: Math.min(...listCards.map((card) => this.#pendingTimes.get(card))),
          userId: listCards[0].userId,
        },
      );
    }
    this.#pendingTimes.clear();
    if (cards.length) this.#queue.flush();
  }

  /** Flush, and stop observing all cards. */
  disconnect() {
    this.flush();
    this.#observer.disconnect();
    this.#visibilityTimers.forEach(clearTimeout);
    this.#visibilityTimers.clear();
    this.#cardsByElement.clear();
  }

  #handleIntersection = ({ target, intersectionRatio, intersectionRect }) => {
    const fillsViewport = intersectionRect.height >= MIN_VISIBLE_FRACTION * innerHeight;
    if (intersectionRatio >= MIN_VISIBLE_FRACTION || fillsViewport) return this.#restartTimer(target);
    clearTimeout(this.#visibilityTimers.get(target));
    this.#visibilityTimers.delete(target);
  };

  #restartTimer = (element) => {
    const card = this.#cardsByElement.get(element);
    if (!card) return;
    const handleTimeout = () => {
      this.#visibilityTimers.delete(element);
      this.recordImpression(card);
    };
    clearTimeout(this.#visibilityTimers.get(element));
    this.#visibilityTimers.set(
      element,
      isPageVisible() ? setTimeout(handleTimeout, MIN_VISIBLE_MS) : undefined,
    );
  };
}
