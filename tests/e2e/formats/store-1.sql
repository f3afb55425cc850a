-- A store as format 1 has it. This file never changes: every later release must open it.
PRAGMA user_version = 1;
CREATE TABLE layers (folder TEXT PRIMARY KEY, digest TEXT UNIQUE, bytes INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE items (id INTEGER PRIMARY KEY, kind TEXT NOT NULL, name TEXT NOT NULL, created_ms INTEGER NOT NULL,
    folder TEXT UNIQUE, UNIQUE (kind, name));
CREATE TABLE item_layers (item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE, position INTEGER NOT NULL,
    layer TEXT NOT NULL REFERENCES layers, PRIMARY KEY (item, position)) WITHOUT ROWID;
CREATE INDEX item_layers_by_layer ON item_layers (layer);
CREATE TABLE item_fields (item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE, position INTEGER NOT NULL,
    field TEXT NOT NULL, PRIMARY KEY (item, position)) WITHOUT ROWID;

INSERT INTO layers VALUES ('aaaaaaaaaaaa', NULL, 1000);
INSERT INTO items VALUES (1, 'image', 'app:latest', 1000, NULL), (2, 'snapshot', 'ready', 2000, NULL),
    (3, 'sandbox', 'dev', 3000, 'bbbbbbbbbbbb');
INSERT INTO item_layers VALUES (1, 0, 'aaaaaaaaaaaa'), (2, 0, 'aaaaaaaaaaaa'), (3, 0, 'aaaaaaaaaaaa');
INSERT INTO item_fields VALUES (1, 0, 'env=PATH=/bin'), (2, 0, 'env=PATH=/bin'), (3, 0, 'env=PATH=/bin'),
    (3, 1, 'option.secret=KEY@api.example.test'), (3, 2, 'option.env=MODE=ci'),
    (3, 3, 'option.allow=other.example.test'), (3, 4, 'option.image=app:latest'), (3, 5, 'option.label=team=web'),
    (3, 6, 'caller.PWD=/'), (3, 7, 'caller.PATH=/usr/bin:/bin'), (3, 8, 'retired=OLD'),
    (3, 9, 'placeholder.KEY=sk-hushboxAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA');
