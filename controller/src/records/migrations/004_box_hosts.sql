-- So that a host's sweep reads its own boxes only.
ALTER TABLE boxes ADD COLUMN host TEXT NOT NULL DEFAULT '';
UPDATE boxes SET host = coalesce(record ->> '$.value.host', '') WHERE json_valid(record);
CREATE INDEX boxes_by_host ON boxes (host, released);

-- Released boxes stay for a week, and may be many more than the live ones.
CREATE INDEX live_boxes ON boxes (released, name);
