// The front page: the widget's feed, a sidebar on what it shows, and a dialog for the open article.
"use strict";

// The user state is updated asynchronously, shortly after a view is stored.
const STATE_UPDATE_DELAY_MS = 700;
const COLOR_COUNT = 8;

const getElement = (id) => document.getElementById(id);
const dialog = document.querySelector("dialog");
const fetchJson = (path) => fetch(path).then((response) => response.json());
const fetchToken = () => fetchJson("/demo/token");
const colorByCategory = new Map();
const readIds = new Set();
let firstPageIds = null;
let openArticle = null;

function createElement(tag, className, textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

function setCategoryColor(target, category = "") {
  if (!colorByCategory.has(category)) {
    colorByCategory.set(category, colorByCategory.size % COLOR_COUNT);
  }
  target.dataset.color = colorByCategory.get(category);
  return target;
}

function decorateCard(card, item) {
  setCategoryColor(card, item.category).classList.toggle("read", readIds.has(item.id));
  if (item.placed) return;
  card.append(createElement("p", "explanation", item.reasons[0]));
}

/** Mark the articles that are new on the first page, and count that page's categories. */
function summarizeFirstPage(page) {
  const articles = page.items.filter((item) => item.type === "article");
  for (const explanation of firstPageIds ? document.querySelectorAll("#feed .explanation") : []) {
    if (!firstPageIds.has(explanation.parentElement.dataset.id))
      explanation.prepend(createElement("b", "new", "New"));
  }
  firstPageIds = new Set(articles.map((item) => item.id));

  const itemsByCategory = Map.groupBy(
    articles.filter((item) => !item.placed),
    (item) => item.category || "News",
  );
  const rows = [...itemsByCategory].sort((a, b) => b[1].length - a[1].length).slice(0, COLOR_COUNT);
  getElement("category-counts").replaceChildren(
    ...rows.map(([category, items]) => {
      const row = setCategoryColor(createElement("li", ""), items[0].category);
      const bar = createElement("i", "");
      bar.style.width = `${(100 * items.length) / rows[0][1].length}%`;
      row.append(createElement("span", "", category), bar, createElement("b", "", items.length));
      return row;
    }),
  );
  const { length } = page.skipped;
  getElement("skipped").textContent = length
    ? `Left out as repeats of stories shown here or already read: ${length}.`
    : "";
}

async function loadReads() {
  const reads = await fetchJson("/demo/reads");
  getElement("hint").hidden = reads.length > 0;
  getElement("reads").replaceChildren(
    ...reads.map(({ title, category }) => setCategoryColor(createElement("li", "", title), category)),
  );
}

/** Each open article is a history entry. `depth` is its distance from the front page's. */
function handleOpen(item, event) {
  event.preventDefault();
  if (history.state?.item?.id === item.id) return;
  history.pushState({ item, depth: (history.state?.depth ?? 0) + 1 }, "");
  showArticle(item);
}

function showArticle(item) {
  closeArticle();
  readIds.add(item.id);
  getElement("story-labels").textContent = [item.category, item.source].filter(Boolean).join(" · ");
  getElement("story-title").textContent = item.title;
  getElement("story-summary").textContent = item.summary ?? "";
  const hasLink = !("simulated" in document.body.dataset) && /^https?:\/\//i.test(item.url);
  Object.assign(getElement("story-link"), { hidden: !hasLink, href: hasLink ? item.url : "/" });
  if (!dialog.open) dialog.showModal();
  setCategoryColor(dialog, item.category).scrollTop = 0;
  getElement("story-title").focus();

  const modules = [
    { name: "story", type: "story", title: "More on this story", limit: 2 },
    { name: "read-next", type: "related", title: "Read next", limit: 3 },
  ].map((module) => ({ ...module, element: getElement(module.name), article_id: item.id }));
  openArticle = {
    reading: Newsstand.reading(item.id, { token: fetchToken }),
    modules: Newsstand.page(modules, {
      token: fetchToken,
      distinct: false,
      images: false,
      decorate: (card, { category }) => setCategoryColor(card, category),
      onOpen: handleOpen,
    }),
  };
}

/** Resolves when the view has been reported. */
async function closeArticle() {
  const article = openArticle;
  openArticle = null;
  article?.modules.destroy();
  await article?.reading.stop();
}

async function showFrontPage() {
  dialog.close();
  getElement("feed").setAttribute("aria-busy", "true");
  await closeArticle();
  await new Promise((resolve) => setTimeout(resolve, STATE_UPDATE_DELAY_MS));
  await feed.refresh({ keepPosition: true });
  await loadReads();
}

function showHistoryEntry() {
  if (history.state?.item) showArticle(history.state.item);
  else if (openArticle) showFrontPage();
}

const feed = Newsstand.mount(getElement("feed"), {
  token: fetchToken,
  query: { limit: 15, explain: true },
  words: { top: "Editors’ picks" },
  images: false,
  controls: ["category", "source"],
  decorate: decorateCard,
  renderAd: (slot) => slot.append("Advertisement"),
  onOpen: handleOpen,
  onPage: (page, index) => index === 0 && summarizeFirstPage(page),
});
Newsstand.preferences(getElement("preferences"), { token: fetchToken, words: { noPreferences: "" } });

// The second click of a double click lands on the backdrop.
dialog.addEventListener("click", (event) => event.target === dialog && event.detail < 2 && dialog.close());
dialog.addEventListener(
  "close",
  () => !dialog.open && history.state?.depth && history.go(-history.state.depth),
);
addEventListener("popstate", showHistoryEntry);
history.scrollRestoration = "manual";
showHistoryEntry();
loadReads();
