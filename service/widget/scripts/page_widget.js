// Modules of fixed size on /v1/page, each in its own element.

class PageWidget extends ListWidget {
  #modules;

  /** A module has `element`, optionally `title`, and the fields of a module of /v1/page. */
  constructor(modules, options) {
    if (!Array.isArray(modules) || !modules.length) {
      throw new TypeError("Newsstand: the first argument of page must be a non-empty array of modules");
    }
    const parsedModules = modules.map(({ element, title, ...parameters }, index) => {
      if (!(element instanceof Element))
        throw new TypeError(`Newsstand: modules[${index}].element must be an element`);
      return { element, title, parameters };
    });
    super(
      parsedModules.map(({ element }) => element),
      options,
      parsedModules.map(({ parameters }) => parameters),
    );
    this.#modules = parsedModules;
  }

  describeRequest(parameters) {
    return {
      path: "page",
      body: { ...parameters, modules: this.#modules.map((module) => module.parameters) },
    };
  }

  clearContent() {
    for (const { element } of this.#modules) element.replaceChildren();
  }

  renderResponse({ modules }) {
    modules.forEach(({ name, items, request_id: requestId }, index) => {
      if (!items.length) return;
      const { element, title } = this.#modules[index];
      const section = createSection("ns-module", title);
      section.dataset.name = name;
      section.lastChild.append(...items.map((item) => this.createCard(item, requestId)));
      element.append(section);
    });
  }

  renderError(message) {
    const paragraph = Object.assign(createElement("p", "ns-end"), { role: "status" });
    paragraph.append(message);
    this.#modules[0].element.replaceChildren(paragraph);
  }
}
