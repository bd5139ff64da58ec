// What the user follows and mutes, and the controls that change it.

const DEFAULT_CONTROL_NAMES = ["category", "source", "author"];
const OPPOSITE_LISTS = { follow: "mute", mute: "follow" };
const NO_PREFERENCES = { follow: [], mute: [], interests: [] };

// Dispatches "change" with {userId, preferences}, so that all widgets of the page agree.
const preferenceEvents = new EventTarget();
const runPreferenceTask = createTaskQueue();

const formatSelector = (name, value) => `${name}:${String(value).replace(/[\\,]/g, "\\$&")}`;
const getSelectorValue = (selector) => selector.replace(/^[^:-][^:]*:/, "").replace(/\\([\\,])/g, "$1");

/** Return one selector for each value that `item` has under one of `names`. */
function getItemSelectors(item, names) {
  const labels = { ...item.attributes, category: item.category, source: item.source, tag: item.tags };
  return names.flatMap((name) =>
    [labels[name] ?? []]
      .flat()
      .filter((value) => value !== "")
      .map((value) => formatSelector(name, value)),
  );
}

class PreferenceEditor {
  preferences = NO_PREFERENCES;
  #client;
  #messages;

  /** `onChange` is called when any editor of the page loads or changes this user's preferences. */
  constructor(client, messages, onChange, signal) {
    this.#client = client;
    this.#messages = messages;
    const handleChange = ({ detail }) => {
      if (detail.userId !== client.userId) return;
      this.preferences = detail.preferences;
      onChange();
    };
    preferenceEvents.addEventListener("change", handleChange, { signal });
  }

  load() {
    return runPreferenceTask(async () => this.#publish(await this.#sendRequest("GET")));
  }

  /** Return a button that toggles `selector` in the list `listName`. Call `updateButtons` after a change. */
  createToggleButton(listName, selector) {
    const button = createButton(`ns-${listName}`, "", async () => {
      button.parentElement.querySelector(".ns-error")?.remove();
      try {
        await this.#setSelector(listName, selector, !this.preferences[listName].includes(selector));
      } catch (error) {
        logWarning(error);
        button.after(
          Object.assign(createElement("span", "ns-error", this.#messages.saveFailed), { role: "alert" }),
        );
      }
    });
    Object.assign(button.dataset, { list: listName, selector });
    this.#updateButton(button);
    return button;
  }

  updateButtons(root) {
    for (const button of root.querySelectorAll("[data-list][data-selector]")) this.#updateButton(button);
  }

  #updateButton(button) {
    const { list, selector } = button.dataset;
    const isActive = button.classList.toggle("ns-active", this.preferences[list].includes(selector));
    button.textContent = this.#messages[isActive ? `un${list}` : list].replace("{}", () =>
      getSelectorValue(selector),
    );
  }

  /** PUT replaces all lists, so start from the stored ones, which another tab may have changed. */
  #setSelector(listName, selector, isIncluded) {
    return runPreferenceTask(async () => {
      const preferences = await this.#sendRequest("GET");
      for (const name of isIncluded ? [listName, OPPOSITE_LISTS[listName]] : [listName]) {
        preferences[name] = preferences[name].filter((other) => other !== selector);
      }
      if (isIncluded) preferences[listName].push(selector);
      this.#publish(await this.#sendRequest("PUT", preferences));
    });
  }

  #sendRequest(method, body) {
    return this.#client.sendRequest((userId) => {
      return {
        path: `users/${encodeURIComponent(userId)}/preferences`,
        method,
        body,
        keepalive: Boolean(body),
      };
    });
  }

  #publish(preferences) {
    preferenceEvents.dispatchEvent(
      new CustomEvent("change", { detail: { userId: this.#client.userId, preferences } }),
    );
  }
}

/** Render the user's follows and mutes in `root`, each with a button that removes it. */
function mountPreferences(root, options) {
  const abortController = new AbortController();
  const messages = getMessages(options);
  const client = new ApiClient(options, abortController.signal);
  const editor = new PreferenceEditor(client, messages, render, abortController.signal);

  function render() {
    const list = createElement("ul", "ns-preferences");
    for (const listName of ["follow", "mute"]) {
      for (const selector of editor.preferences[listName]) {
        list.appendChild(createElement("li", "")).append(editor.createToggleButton(listName, selector));
      }
    }
    root.replaceChildren(
      list.children.length ? list : createElement("p", "ns-empty", messages.noPreferences),
    );
  }

  function load() {
    editor.load().catch((error) => {
      logWarning(error);
      if (!abortController.signal.aborted)
        root.replaceChildren(createButton("ns-retry", messages.retry, load));
    });
  }

  if (client.hasConsent) load();
  return { destroy: () => (abortController.abort(), root.replaceChildren()) };
}
