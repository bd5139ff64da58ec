// Events are stored until the server acknowledges them, and any page or tab of the site sends them.
// Each has an id, so the server stores one that is sent twice only once.

const EVENT_LIFETIME_MS = 7 * DAY_MS;
const MAX_STORED_EVENTS = 500;
// The server rejects a token's event that is over an hour old.
const MAX_EVENT_AGE_MS = 58 * MINUTE_MS;
// The keepalive requests of a page may total 64 KiB.
const MAX_BATCH_BYTES = 16_000;
const MAX_RETRY_DELAY_MS = 30 * SECOND_MS;
const MAX_READ_DELIVERY_WAIT_MS = SECOND_MS;
const INVALID_EVENT_STATUSES = [400, 413, 422];
const PAGE_ID = generateId();

// The requests of all queues of this page, by event id.
const pendingDeliveries = new Map();

const isReadEntry = ({ event }) => event.type === "click" || event.type === "view";
const getByteLength = (value) => new TextEncoder().encode(JSON.stringify(value)).length;

/**
 * An entry is {event, time, apiUrl, pageId, userId, heldUntil}, with times by the device's clock.
 * It has no `userId` if it was added before there was a token, and is not sent before `heldUntil`.
 */
class EventQueue {
  #client;
  #retryTimer;
  #failureCount = 0;

  constructor(client, signal) {
    this.#client = client;
    if (!client.hasConsent) return;
    client.addEventListener("token", () => this.#assignUser());
    addEventListener("online", () => this.flush(), { signal });
    observeVisibility({ onShow: () => this.flush(), onHide: () => this.flush() }, signal);
  }

  /** Store `event`, replacing the one with its `event_id`, and return its entry. */
  add(event, fields = {}) {
    const { apiUrl, userId, hasConsent } = this.#client;
    event = { event_id: generateId(), ...event };
    const entry = { event, time: Date.now(), apiUrl, pageId: PAGE_ID, userId, ...fields };
    if (hasConsent) saveEntry(entry);
    return entry;
  }

  /** Send the user's events. Resolves when the attempt ends; a failed one is retried later. */
  async flush() {
    const client = this.#client;
    if (!client.hasConsent) return;
    try {
      await client.ensureToken();
      if (!client.clock.isSynchronized && this.#getUserEntries().length) await this.#sendEntries([]);
      const entries = this.#getUserEntries().filter(({ heldUntil = 0 }) => heldUntil <= Date.now());
      await this.#deliverEntries(entries);
      this.#failureCount = 0;
    } catch (error) {
      if (!this.#failureCount) logWarning(error);
      if (error.status !== 401 || client.canRenewToken) this.#scheduleRetry();
    }
  }

  /** Wait briefly for the user's clicks and views to be sent. Return the article ids of those that are not. */
  async flushReads() {
    const getReadEntries = () => this.#getUserEntries().filter(isReadEntry);
    if (getReadEntries().some((entry) => !entry.heldUntil)) {
      await Promise.race([
        this.flush(),
        new Promise((resolve) => setTimeout(resolve, MAX_READ_DELIVERY_WAIT_MS)),
      ]);
    }
    return getReadEntries().map(({ event }) => event.article_id);
  }

  /** Have the browser send a held `entry` if the page is discarded, unless `signal` aborts first. */
  sendOnDiscard(entry, signal) {
    const client = this.#client;
    if (!window.fetchLater || !client.userId || !client.clock.isSynchronized) return;
    const [url, init] = client.buildRequest({
      path: "events",
      body: this.#serializeEntries([entry], client.userId),
    });
    const activateAfter = Math.max(0, Math.min(entry.heldUntil - Date.now(), 0.9 * client.tokenRemainingMs));
    try {
      fetchLater(url, { ...init, activateAfter, signal });
    } catch {} // The page is insecure or over its quota. The stored entry remains.
  }

  #getEntries() {
    if (!this.#client.hasConsent) return [];
    const entries = stores.events.getEntries().map(([, entry]) => entry);
    entries.sort((first, second) => first.time - second.time);
    entries.splice(0, entries.length - MAX_STORED_EVENTS).forEach(deleteEntry);
    return entries.filter((entry) => entry.apiUrl === this.#client.apiUrl);
  }

  #getUserEntries() {
    return this.#getEntries().filter((entry) => entry.userId === this.#client.userId);
  }

  /** Give the token's user the entries that have none. Those of other pages may be another user's. */
  #assignUser() {
    const { apiUrl, userId } = this.#client;
    const lastUserId = stores.lastUserIds.get(apiUrl) ?? userId;
    stores.lastUserIds.set(apiUrl, userId, EVENT_LIFETIME_MS);
    for (const entry of this.#getEntries().filter((entry) => entry.userId === undefined)) {
      if (entry.pageId === PAGE_ID || lastUserId === userId) saveEntry({ ...entry, userId });
      else deleteEntry(entry);
    }
  }

  /** Send the `entries` that are in no request yet, and wait for all of them. */
  async #deliverEntries(entries) {
    const ids = entries.map(({ event }) => event.event_id);
    const newEntries = entries.filter(({ event }) => !pendingDeliveries.has(event.event_id));
    let previousDelivery;
    for (const batch of splitIntoBatches(newEntries)) {
      const sendBatch = () => this.#sendEntries(batch);
      const delivery = (previousDelivery?.then(sendBatch) ?? sendBatch()).finally(() => {
        for (const { event } of batch) pendingDeliveries.delete(event.event_id);
      });
      for (const { event } of batch) pendingDeliveries.set(event.event_id, delivery);
      previousDelivery = delivery;
    }
    await Promise.all(ids.map((id) => pendingDeliveries.get(id)));
  }

  async #sendEntries(entries) {
    const { clock } = this.#client;
    const initialOffsetMs = clock.offsetMs;
    const describeRequest = (userId) => {
      entries = entries.filter((entry) => entry.userId === userId); // A renewal can change the user.
      const body = this.#serializeEntries(entries, userId);
      return { path: "events", body, keepalive: getByteLength(body) <= 2 * MAX_BATCH_BYTES };
    };
    try {
      (await this.#client.sendRequest(describeRequest)).rejected.forEach(logWarning);
    } catch (error) {
      if (!INVALID_EVENT_STATUSES.includes(error.status)) throw error;
      logWarning(error);
    }
    // If the device's clock was set since the last response, the times may have been rejected.
    if (Math.abs(clock.offsetMs - initialOffsetMs) > MINUTE_MS) this.#scheduleRetry();
    else entries.forEach(deleteEntry);
  }

  #serializeEntries(entries, userId) {
    return entries.map(({ event, time }, index) => {
      const earliestTime = Date.now() - MAX_EVENT_AGE_MS + index; // The index keeps their order.
      const serverTime = this.#client.clock.toServerTime(Math.max(time, earliestTime));
      return { ...event, user_id: userId, time: new Date(serverTime).toISOString() };
    });
  }

  #scheduleRetry() {
    if (this.#retryTimer) return;
    const delayMs = Math.min(SECOND_MS * 2 ** this.#failureCount++, MAX_RETRY_DELAY_MS);
    this.#retryTimer = setTimeout(() => {
      this.#retryTimer = undefined;
      if (this.#getEntries().length) this.flush();
    }, delayMs);
  }
}

function saveEntry(entry) {
  stores.events.set(entry.event.event_id, entry, EVENT_LIFETIME_MS);
}

function deleteEntry(entry) {
  stores.events.delete(entry.event.event_id);
}

function splitIntoBatches(entries) {
  const batches = [];
  let batchBytes = Infinity;
  for (const entry of entries) {
    const entryBytes = getByteLength(entry);
    if (batchBytes + entryBytes > MAX_BATCH_BYTES) {
      batches.push([]);
      batchBytes = 0;
    }
    batches.at(-1).push(entry);
    batchBytes += entryBytes;
  }
  return batches;
}
