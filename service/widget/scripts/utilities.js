// Constants and functions that the other scripts share.

const SECOND_MS = 1000;
const MINUTE_MS = 60 * SECOND_MS;
const DAY_MS = 24 * 60 * MINUTE_MS;

const DEFAULT_MESSAGES = {
  top: "Top stories",
  personal: "For you",
  update: "Update",
  more: "Show more",
  end: "You are up to date.",
  failed: "The feed could not be loaded.",
  retry: "Try again",
  menu: "Follow or mute",
  follow: "Follow {}",
  unfollow: "Unfollow {}",
  mute: "Mute {}",
  unmute: "Unmute {}",
  noPreferences: "You have not followed or muted anything.",
  saveFailed: "That could not be saved.",
};

// How this document was loaded, from the Navigation API or else from Navigation Timing.
const NAVIGATION_TYPE =
  window.navigation?.activation?.navigationType ?? performance.getEntriesByType("navigation")[0]?.type;
const WAS_TRAVERSED_TO = ["traverse", "back_forward"].includes(NAVIGATION_TYPE);

const isPageVisible = () => document.visibilityState === "visible";
const generateId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const logWarning = (error) => console.warn("Newsstand:", error);
const getMessages = (options) => ({ ...DEFAULT_MESSAGES, ...options.words });
const getHttpUrl = (url) => (/^https?:\/\//i.test(url ?? "") ? url : null);
const removeFragment = (url) => url.split("#")[0];
const hasConsent = ({ consent, query }) => ![consent, query?.consent].map(String).includes("false");

function createElement(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function createButton(className, text, onClick) {
  return Object.assign(createElement("button", className, text), { type: "button", onclick: onClick });
}

/** Call `onShow` and `onHide` as the page's visibility changes. A call may be repeated. */
function observeVisibility({ onShow, onHide }, signal) {
  const handleChange = () => (isPageVisible() ? onShow?.() : onHide?.());
  document.addEventListener("visibilitychange", handleChange, { signal });
  addEventListener("pageshow", (event) => event.persisted && handleChange(), { signal });
  addEventListener("pagehide", () => onHide?.(), { signal });
}

/** Return a function that runs asynchronous tasks one at a time, and returns each one's result. */
function createTaskQueue() {
  let lastTask = Promise.resolve();
  return (task) => (lastTask = lastTask.then(task, task));
}
