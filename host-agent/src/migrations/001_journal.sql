CREATE TABLE commands (
    id TEXT PRIMARY KEY,
    envelope TEXT NOT NULL,
    -- NULL from when the command begins until it ends.
    outcome TEXT
) WITHOUT ROWID;

CREATE TABLE controller (last_run INTEGER NOT NULL);
INSERT INTO controller VALUES (0);
