// The markup of an article and of a list. All text is set through `textContent`.

/** `onOpen(event)` is called when the headline is opened, in this tab or another. */
function createCardElement(item, options, messages, onOpen) {
  const element = createElement("li", "ns-item");
  const url = getHttpUrl(item.url);
  const title = createElement(url ? "a" : options.onOpen ? "button" : "span", "ns-title", item.title);
  if (url) title.href = url;
  if (url || options.onOpen) {
    title.addEventListener("click", onOpen);
    title.addEventListener("auxclick", (event) => event.button === 1 && url && onOpen(event));
  }
  if (getHttpUrl(item.image_url) && options.images !== false) {
    element.append(
      Object.assign(createElement("img", "ns-image"), { loading: "lazy", alt: "", src: item.image_url }),
    );
  }
  const heading = createElement("h3", "ns-heading");
  heading.append(title);
  const labels = [item.update && messages.update, item.category, item.source];
  element.append(createElement("p", "ns-labels", labels.filter(Boolean).join(" · ")), heading);
  if (item.summary) element.append(createElement("p", "ns-summary", item.summary));
  element.dir = "auto";
  element.dataset.id = item.id;
  return element;
}

/** Return a menu with a follow and a mute button for each of `selectors`. */
function createCardMenu(selectors, preferenceEditor, messages) {
  const menu = createElement("details", "ns-menu");
  menu.append(createElement("summary", "", messages.menu));
  for (const selector of selectors) {
    const buttons = ["follow", "mute"].map((listName) =>
      preferenceEditor.createToggleButton(listName, selector),
    );
    menu.appendChild(createElement("p", "ns-choices")).append(...buttons);
  }
  return menu;
}

/** Hide a muted card. One whose menu is open keeps it, so that the user can undo the mute. */
function setCardMuted(element, isMuted) {
  element.classList.toggle("ns-muted", isMuted);
  element.hidden = isMuted && !element.querySelector(".ns-menu[open]");
}

/** Return a section whose last child is an empty list. It has a heading if `title` is not empty. */
function createSection(className, title) {
  const section = createElement("section", className);
  if (title) section.append(createElement("h2", "ns-section", title));
  section.append(createElement("ol", "ns-list"));
  return section;
}
