-- Each row holds its record as versioned JSON. The other columns are only for finding it.

CREATE TABLE controller (run INTEGER NOT NULL);
INSERT INTO controller VALUES (0);

CREATE TABLE boxes (
    id TEXT PRIMARY KEY,
    -- The thread, '' for the person's own machines, or '(spare)'.
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    released INTEGER NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX boxes_by_name ON boxes (owner, name);

CREATE TABLE snapshots (
    id TEXT PRIMARY KEY,
    box TEXT NOT NULL,
    taken_at INTEGER NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX snapshots_by_box ON snapshots (box, taken_at);

CREATE TABLE operations (
    id TEXT PRIMARY KEY,
    -- NULL while it is unfinished.
    ended_at INTEGER,
    record TEXT NOT NULL
);
CREATE INDEX operations_by_end ON operations (ended_at);

CREATE TABLE log (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    box TEXT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX log_by_box ON log (box, number);
