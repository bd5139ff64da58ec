// A widget's lists and scroll position, restored on Back and Forward outside the back/forward cache.

const SNAPSHOT_LIFETIME_MS = 2 * 60 * MINUTE_MS;
const MAX_SNAPSHOTS = 20;

const getHistoryEntryKey = () => `${window.navigation?.currentEntry?.key} ${removeFragment(location.href)}`;

// The history entry that the user last reached with Back or Forward, in a single-page app too.
let traversedEntryKey = WAS_TRAVERSED_TO ? getHistoryEntryKey() : undefined;
addEventListener("popstate", () => (traversedEntryKey = getHistoryEntryKey()), { capture: true });

/** Return the widget's snapshot, if the user has returned to the current history entry. */
function loadSnapshot(widgetKey) {
  const entryKey = getHistoryEntryKey();
  return entryKey === traversedEntryKey ? stores.snapshots.get(`${entryKey} ${widgetKey}`) : undefined;
}

function saveSnapshot(entryKey, widgetKey, snapshot) {
  stores.snapshots.set(
    `${entryKey} ${widgetKey}`,
    { ...snapshot, savedAt: Date.now() },
    SNAPSHOT_LIFETIME_MS,
  );
  const entries = stores.snapshots
    .getEntries()
    .sort(([, first], [, second]) => second.savedAt - first.savedAt);
  for (const [key] of entries.slice(MAX_SNAPSHOTS)) stores.snapshots.delete(key);
}

/** Return the key and the distance from the viewport's top of each of `cards` that is in the viewport. */
function getScrollAnchors(cards) {
  return cards.flatMap(({ key, element }) => {
    const { top, bottom } = element.getBoundingClientRect();
    return bottom > 0 && top < innerHeight ? [{ key, top }] : [];
  });
}

/** Scroll the first of `anchors` that is among `cards` back to its position. */
function restoreScrollPosition(cards, anchors) {
  const elementsByKey = new Map(cards.map(({ key, element }) => [key, element]));
  const anchor = anchors.find(({ key }) => elementsByKey.has(key));
  if (!anchor) return;
  const element = elementsByKey.get(anchor.key);
  getScrollContainer(element).scrollBy({
    top: element.getBoundingClientRect().top - anchor.top,
    behavior: "instant",
  });
}

function getScrollContainer(element) {
  for (
    let parent = element.parentElement;
    parent && parent !== document.documentElement;
    parent = parent.parentElement
  ) {
    const isScrollable = /auto|scroll/.test(getComputedStyle(parent).overflowY);
    if (isScrollable && parent.scrollHeight > parent.clientHeight) return parent;
  }
  return window;
}
