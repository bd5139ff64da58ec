// The server's time. It bounds event times and token lifetimes, and the device's clock may be wrong.

const CLOCK_OFFSET_LIFETIME_MS = 30 * MINUTE_MS;

class ServerClock {
  /** The server's time minus the device's. Undefined until it has been measured. */
  offsetMs;
  #storageKey;

  /** Without a `storageKey`, the offset is not shared with other pages. */
  constructor(storageKey) {
    this.#storageKey = storageKey;
    if (storageKey) this.offsetMs = stores.clockOffsets.get(storageKey);
  }

  get isSynchronized() {
    return this.offsetMs !== undefined;
  }

  toServerTime(deviceTime) {
    return deviceTime + (this.offsetMs ?? 0);
  }

  /** Move the offset by the least amount that agrees with `response`, so a correct clock keeps 0. */
  synchronize(response, requestTime) {
    const serverTime = Date.parse(response.headers.get("Date"));
    this.offsetMs ??= 0;
    if (Number.isNaN(serverTime)) return;
    // The header is truncated to a second, and was written at some time during the request.
    const [minOffsetMs, maxOffsetMs] = [serverTime - Date.now(), serverTime + SECOND_MS - requestTime];
    this.offsetMs = Math.min(Math.max(this.offsetMs, minOffsetMs), maxOffsetMs);
    if (this.#storageKey) stores.clockOffsets.set(this.#storageKey, this.offsetMs, CLOCK_OFFSET_LIFETIME_MS);
  }
}
