-- Primary data: articles, events and documents. `seq` orders each change stream.

CREATE TABLE IF NOT EXISTS articles (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    born REAL NOT NULL,
    expires_at REAL,
    folded_title TEXT NOT NULL,  -- unused, but part of format 1
    record BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS articles_by_age ON articles (born, id, expires_at);

-- The story of each article that was written since this table was added.
CREATE TABLE IF NOT EXISTS article_stories (
    article_id TEXT PRIMARY KEY,
    story_id TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS articles_by_story ON article_stories (story_id);

-- The words of each article's title and lead, by `articles.seq`. A repair indexes them again.
CREATE VIRTUAL TABLE IF NOT EXISTS article_terms
    USING fts5(terms, tokenize = 'porter ascii', detail = none, columnsize = 0);

-- Each article's `SearchKeys`, by `articles.seq`. A repair indexes them again.
CREATE TABLE IF NOT EXISTS article_search_keys (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    born REAL NOT NULL,
    withdrawn INTEGER NOT NULL,
    title TEXT NOT NULL,
    url TEXT NOT NULL
);

-- The first event time of each article id, whether or not the article is stored.
CREATE TABLE IF NOT EXISTS sightings (
    article_id TEXT PRIMARY KEY,
    time REAL NOT NULL
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS events (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    type TEXT NOT NULL,
    user_id TEXT NOT NULL,
    time REAL NOT NULL,
    articles TEXT NOT NULL,  -- one id, or an impression's ids as a JSON array
    request_id TEXT NOT NULL,
    dwell_seconds REAL,
    ordered INTEGER NOT NULL,
    backfill INTEGER NOT NULL,
    received_at REAL NOT NULL
);
CREATE INDEX IF NOT EXISTS events_by_reader ON events (user_id);
CREATE INDEX IF NOT EXISTS events_by_time ON events (time);
-- Grouped by blocks of `seq`, so that a write touches few index pages at any table size.
CREATE INDEX IF NOT EXISTS events_by_article ON events (seq >> 18, articles)
    WHERE type != 'impression';

CREATE TABLE IF NOT EXISTS documents (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    version TEXT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (kind, id)
) WITHOUT ROWID;
