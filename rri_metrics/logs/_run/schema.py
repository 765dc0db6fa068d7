"""The stored format of a run: its version, its tables, and the checksum of a row."""

import json
import zlib

APPLICATION_ID = int.from_bytes(b"rriR", "big")
VERSION = 1

# Every row ends in the checksum of its other columns.
TABLES = {
    "series": """
        name TEXT, scale TEXT, labels TEXT, env TEXT, id INTEGER UNIQUE,
        ordered INTEGER, episodic INTEGER, own_numbering INTEGER, from_one INTEGER,
        rl_step INTEGER, episode INTEGER, minor INTEGER, top_episode INTEGER,
        points INTEGER, last_message TEXT,
        checksum INTEGER, PRIMARY KEY (name, scale, labels, env)""",
    "chunks": """
        series INTEGER, number INTEGER, points INTEGER, width INTEGER,
        low_episode INTEGER, top_episode INTEGER, top_rl_step INTEGER,
        coordinates BLOB, data BLOB,
        checksum INTEGER, PRIMARY KEY (series, number)""",
    "attributes": """
        env TEXT, episode INTEGER, path TEXT, value TEXT,
        checksum INTEGER, PRIMARY KEY (env, episode, path)""",
    "config": "key TEXT PRIMARY KEY, value TEXT, checksum INTEGER",
}
SCHEMA = [f"CREATE TABLE {table} ({' '.join(sql.split())})" for table, sql in TABLES.items()]
# Only a shortcut, so no part of the format: a file gets it with the next write.
INDEX = "CREATE INDEX IF NOT EXISTS series_by_env ON series (env, name)"


def row_checksum(row: tuple[object, ...]) -> int:
    """The CRC-32 of the row's numbers and texts as a JSON list, followed by its blobs."""
    checksum = zlib.crc32(json.dumps([x for x in row if not isinstance(x, bytes)]).encode())
    for blob in row:
        if isinstance(blob, bytes):
            checksum = zlib.crc32(blob, checksum)
    return checksum
