-- Data that can be rebuilt. A separate file, so that retraining never blocks event writes.

CREATE TABLE IF NOT EXISTS encodings (
    generation TEXT NOT NULL,
    article_id TEXT NOT NULL,
    revision INTEGER NOT NULL,
    digest TEXT NOT NULL,
    vector BLOB NOT NULL,
    words BLOB NOT NULL,
    signature BLOB NOT NULL,
    UNIQUE (generation, article_id)
);

CREATE TABLE IF NOT EXISTS states (
    generation TEXT NOT NULL,
    user_id TEXT NOT NULL,
    version INTEGER NOT NULL,
    through INTEGER NOT NULL,  -- the last events.seq that the state covers
    state BLOB NOT NULL,
    UNIQUE (user_id, generation)
);

CREATE TABLE IF NOT EXISTS counters (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    article_id TEXT NOT NULL UNIQUE,
    written_at REAL NOT NULL,
    row BLOB NOT NULL
);

CREATE TABLE IF NOT EXISTS partial_counters (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL UNIQUE,
    written_at REAL NOT NULL,
    row BLOB NOT NULL
);

CREATE TABLE IF NOT EXISTS counter_removals (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL UNIQUE,
    written_at REAL NOT NULL,
    row BLOB NOT NULL
);

-- The highest fencing token with which each writer has written counter rows.
CREATE TABLE IF NOT EXISTS fences (
    writer TEXT PRIMARY KEY,
    token INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS blobs (
    name TEXT NOT NULL UNIQUE,
    version INTEGER NOT NULL,
    data BLOB NOT NULL
);
