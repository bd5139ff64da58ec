-- The log of served lists. A separate file, so that other writers never block it.

CREATE TABLE IF NOT EXISTS served (
    seq INTEGER PRIMARY KEY,
    user_id TEXT NOT NULL,
    time REAL NOT NULL,
    record BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS served_by_reader ON served (user_id);
CREATE INDEX IF NOT EXISTS served_by_time ON served (time);

-- The lists that were sent, as by email. They have their own retention period.
CREATE TABLE IF NOT EXISTS sends (
    seq INTEGER PRIMARY KEY,
    user_id TEXT NOT NULL,
    time REAL NOT NULL,
    record BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS sends_by_user ON sends (user_id);
CREATE INDEX IF NOT EXISTS sends_by_time ON sends (time);
