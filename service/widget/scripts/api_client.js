// Requests to the API with a user token, which is renewed before it expires.

const DEFAULT_API_URL = new URL(".", document.currentScript.src).href;
const REQUEST_TIMEOUT_MS = 15 * SECOND_MS;
const RENEWAL_LIFETIME_FRACTION = 0.25;
const MIN_RENEWAL_DELAY_MS = 500;

// By token function, so that the widgets of a page share one call.
const pendingTokens = new WeakMap();

/** Dispatches "token" whenever it gets one, which may be for another user. */
class ApiClient extends EventTarget {
  #tokenSource;
  #token;
  #tokenReceivedAt;
  #renewalTimer;
  #signal;

  /** `options.token` is a POST /v1/tokens response, or a function that returns one. */
  constructor(options, signal) {
    super();
    this.apiUrl = (options.api ?? DEFAULT_API_URL).replace(/\/$/, "");
    this.hasConsent = hasConsent(options);
    if (this.hasConsent && !options.token) {
      throw new TypeError("Newsstand: options.token is required, unless options.consent is false");
    }
    if (!this.hasConsent) clearStores();
    this.clock = new ServerClock(this.hasConsent && this.apiUrl);
    this.#tokenSource = options.token;
    this.#signal = signal;
    // Timers do not run while the device sleeps or the page is in the back/forward cache.
    observeVisibility(
      { onShow: () => this.ensureToken().then(() => this.#scheduleRenewal(), logWarning) },
      signal,
    );
  }

  /** Undefined without consent, and until there is a token. */
  get userId() {
    return this.hasConsent ? this.#token?.user_id : undefined;
  }

  get canRenewToken() {
    return typeof this.#tokenSource === "function";
  }

  /** Infinite if the token has no `expires_at`. */
  get tokenRemainingMs() {
    const expiresAt = Date.parse(this.#token?.expires_at);
    return Number.isNaN(expiresAt) ? Infinity : expiresAt - this.clock.toServerTime(Date.now());
  }

  async ensureToken() {
    if (!this.#token || (this.clock.isSynchronized && this.tokenRemainingMs <= 0)) await this.renewToken();
  }

  async renewToken() {
    if (!this.#tokenSource) return;
    const token = await (this.canRenewToken ? callTokenFunction(this.#tokenSource) : this.#tokenSource);
    if (!token?.token) throw new Error("options.token must give the response of POST /v1/tokens");
    if (token.token !== this.#token?.token) this.#tokenReceivedAt = Date.now();
    this.#token = token;
    this.dispatchEvent(new Event("token"));
    this.#scheduleRenewal();
  }

  /** Return the JSON response. `describeRequest` gets the user's id, and returns the options of `buildRequest`. */
  async sendRequest(describeRequest, isFirstAttempt = true) {
    await this.ensureToken();
    const requestTime = Date.now();
    const [url, init] = this.buildRequest(describeRequest(this.userId));
    const response = await fetch(url, { ...init, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    this.clock.synchronize(response, requestTime);
    this.#scheduleRenewal();
    const { status } = response;
    if (status === 401 && this.canRenewToken && isFirstAttempt) {
      await this.renewToken();
      return this.sendRequest(describeRequest, false);
    }
    if (response.ok) return response.json();
    const problem = await response.json().catch(() => ({}));
    const detail =
      status === 401 && !this.#token ? "pass options.token, or set api.public_lists" : problem.detail;
    throw Object.assign(new Error(`HTTP ${status} from ${url}: ${detail}`), { status });
  }

  /** Return the arguments of `fetch`, with the current token. */
  buildRequest({ path, method = "POST", body, keepalive }) {
    const headers = { "Content-Type": "application/json" };
    if (this.#token) headers.Authorization = `Bearer ${this.#token.token}`;
    const init = { method, headers, body: JSON.stringify(body), credentials: "omit", keepalive };
    return [`${this.apiUrl}/v1/${path}`, init];
  }

  #scheduleRenewal() {
    clearTimeout(this.#renewalTimer);
    const remainingMs = this.tokenRemainingMs;
    const lifetimeMs = remainingMs + Date.now() - this.#tokenReceivedAt;
    if (!(this.canRenewToken && this.clock.isSynchronized && remainingMs > 0 && remainingMs < Infinity))
      return;
    // After a failure, or if the site returns the same token, retry at decreasing intervals.
    const delayMs = Math.max(
      remainingMs - RENEWAL_LIFETIME_FRACTION * lifetimeMs,
      remainingMs / 4,
      MIN_RENEWAL_DELAY_MS,
    );
    const renew = () => this.#signal.aborted || this.renewToken().catch(() => this.#scheduleRenewal());
    this.#renewalTimer = setTimeout(renew, Math.min(delayMs, DAY_MS));
  }
}

function callTokenFunction(getToken) {
  if (!pendingTokens.has(getToken)) {
    const timeout = new Promise((_, reject) => {
      setTimeout(() => reject(new Error("options.token timed out")), REQUEST_TIMEOUT_MS);
    });
    pendingTokens.set(
      getToken,
      Promise.race([timeout, getToken()]).finally(() => pendingTokens.delete(getToken)),
    );
  }
  return pendingTokens.get(getToken);
}
