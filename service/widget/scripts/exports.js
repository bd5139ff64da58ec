// The public interface.

function startWidget(widget) {
  widget.start();
  return { refresh: (options) => widget.refresh(options), destroy: () => widget.destroy() };
}

window.Newsstand = {
  mount: (root, options = {}) => startWidget(new FeedWidget(root, options)),
  page: (modules, options = {}) => startWidget(new PageWidget(modules, options)),
  preferences: (root, options = {}) => mountPreferences(root, options),
  reading: (articleId, options = {}) => {
    const tracker = trackReading(articleId, options);
    return { stop: () => tracker.stop() };
  },
};
