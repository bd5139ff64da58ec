// JSON values with an expiry time in Web Storage, or in memory if that is blocked or full.

class ExpiringStore {
  #prefix;
  #areaNames;
  #memory = new Map();

  /** A value is written to the first of `areaNames` that accepts it. */
  constructor(name, areaNames) {
    this.#prefix = `newsstand:${name}:`;
    this.#areaNames = areaNames;
  }

  get(key) {
    let text = this.#memory.get(key);
    this.#forEachArea((area) => (text ??= area.getItem(this.#prefix + key)));
    try {
      const { value, expiresAt } = JSON.parse(text);
      if (Date.now() < expiresAt) return value;
    } catch {} // The value is missing or corrupt.
    this.delete(key);
    return undefined;
  }

  /** Return the [key, value] pairs, and delete the expired ones. */
  getEntries() {
    return this.#getKeys()
      .map((key) => [key, this.get(key)])
      .filter(([, value]) => value !== undefined);
  }

  set(key, value, lifetimeMs) {
    const text = JSON.stringify({ value, expiresAt: Date.now() + lifetimeMs });
    let isWritten = false;
    this.delete(key);
    this.#forEachArea((area) => {
      if (!isWritten) area.setItem(this.#prefix + key, text);
      isWritten = true;
    });
    if (!isWritten) this.#memory.set(key, text);
  }

  delete(key) {
    this.#memory.delete(key);
    this.#forEachArea((area) => area.removeItem(this.#prefix + key));
  }

  clear() {
    for (const key of this.#getKeys()) this.delete(key);
  }

  #getKeys() {
    const storedKeys = [];
    this.#forEachArea((area) => storedKeys.push(...Object.keys(area)));
    const ownKeys = storedKeys.filter((key) => key.startsWith(this.#prefix));
    return [...new Set([...this.#memory.keys(), ...ownKeys.map((key) => key.slice(this.#prefix.length))])];
  }

  #forEachArea(callback) {
    for (const name of this.#areaNames) {
      try {
        callback(window[name]);
      } catch {} // The area is blocked or full.
    }
  }
}

const ALL_TABS = ["localStorage", "sessionStorage"];
const THIS_TAB = ["sessionStorage"];

const stores = {
  // One key per event, so that two tabs never overwrite each other's.
  events: new ExpiringStore("event", ALL_TABS),
  clockOffsets: new ExpiringStore("clock", ALL_TABS),
  lastUserIds: new ExpiringStore("user", ALL_TABS),
  departures: new ExpiringStore("departure", ALL_TABS),
  tab: new ExpiringStore("tab", THIS_TAB),
  snapshots: new ExpiringStore("snapshot", THIS_TAB),
};

const clearStores = () => Object.values(stores).forEach((store) => store.clear());
