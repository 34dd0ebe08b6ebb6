-- One row for each image of one kind on one backend of one host.
CREATE TABLE image_slots (
    host TEXT NOT NULL,
    backend TEXT NOT NULL,
    image TEXT NOT NULL,
    kind TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (host, backend, image, kind)
);

CREATE TABLE thread_projects (thread TEXT PRIMARY KEY, record TEXT NOT NULL);

-- When images were last refreshed. It has at most one row.
CREATE TABLE image_refresh (only INTEGER PRIMARY KEY, record TEXT NOT NULL);
