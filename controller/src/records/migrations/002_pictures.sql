-- A picture of the screen, which goes with its snapshot.

CREATE TABLE pictures (
    snapshot TEXT PRIMARY KEY,
    jpeg BLOB NOT NULL
);

CREATE TRIGGER drop_picture AFTER DELETE ON snapshots BEGIN
    DELETE FROM pictures WHERE snapshot = old.id;
END;
