"""The journal in `journal.db`: a file of its own, so that its traffic and its faults never hold up a plan."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from sqlite3 import Connection

from reefline.formats.record import Record
from reefline.store.journal_base import MAX_RECORDS, PAGE, PRUNED, Index, Journal, Position, Rollup, Touch, micros
from reefline.store.sqlite.database import Database

# Append only: users' files record how many of these they have had.
MIGRATIONS = (
    """
    CREATE TABLE records (
        serial INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, micros INTEGER NOT NULL,
        conversation TEXT NOT NULL, outcome TEXT NOT NULL, model TEXT NOT NULL, caller TEXT NOT NULL,
        data BLOB NOT NULL
    );
    CREATE UNIQUE INDEX records_id ON records (id, micros);
    CREATE INDEX records_time ON records (micros);
    CREATE INDEX records_conversation ON records (conversation, micros);
    CREATE INDEX records_outcome ON records (outcome, micros);
    CREATE INDEX records_model ON records (model, micros);
    CREATE INDEX records_caller ON records (caller, micros);
    CREATE TABLE sheets (
        shelf TEXT NOT NULL, name TEXT NOT NULL, owner TEXT NOT NULL, time REAL NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (shelf, name)
    );
    CREATE INDEX sheets_time ON sheets (shelf, time);
    CREATE INDEX sheets_owner ON sheets (shelf, owner, time);
    CREATE TABLE settled (serial INTEGER NOT NULL);
    INSERT INTO settled VALUES (0)
    """,
)

_FEW = 10  # records, which take less time to read than to ask another thread for


def insert_all(db: Connection, into: str, rows: Sequence[Sequence[object]]) -> None:
    """Many rows a statement: `executemany` would take the GIL from the event loop again for each row."""
    for start in range(0, len(rows), 100):
        part = rows[start : start + 100]
        marks = f"({','.join('?' * len(part[0]))})"
        db.execute(f"{into} VALUES {','.join([marks] * len(part))}", [value for row in part for value in row])


class SqliteJournal(Journal):
    def __init__(self, folder: Path, touch: Touch) -> None:
        super().__init__(touch)
        self._journal = Database(folder / "journal.db", MIGRATIONS)

    async def _insert(self, rows: Sequence[tuple[Record, bytes]]) -> int:
        def insert(db: Connection) -> int:
            values = [(None, r.id, micros(r.time), r.conversation, r.outcome, r.model, r.caller, d) for r, d in rows]
            insert_all(db, "INSERT OR IGNORE INTO records", values)
            return int(db.execute("SELECT max(serial) FROM records").fetchone()[0])

        return await self._journal.write(insert)

    async def end(self) -> int:
        return int((await self._journal.rows("SELECT coalesce(max(serial), 0) FROM records"))[0][0])

    async def _appended(self, cursor: int) -> list[tuple[int, bytes]]:
        sql = "SELECT serial, data FROM records WHERE serial > ? ORDER BY serial LIMIT ?"
        return await self._journal.rows(sql, cursor, PAGE)

    async def _starting(self, prefix: str) -> list[bytes]:
        sql = "SELECT data FROM records WHERE id >= ? AND id < ? ORDER BY id LIMIT 2"
        return [data for (data,) in await self._journal.rows(sql, prefix, prefix + "\U0010ffff")]

    async def _between(
        self, index: Index, low: Position, high: Position, backwards: bool, limit: int
    ) -> list[tuple[Position, bytes]]:
        order = "DESC" if backwards else "ASC"
        sql = f"""
            SELECT micros, serial, data FROM records WHERE {f"{index[0]} = ? AND" if index else ""}
            (micros, serial) > (?, ?) AND (micros, serial) < (?, ?) ORDER BY micros {order}, serial {order} LIMIT ?
        """
        read = self._journal.peek if limit <= _FEW else self._journal.rows
        rows = await read(sql, *(index or ())[1:], *low, *high, limit)
        return [(Position(moment, serial), data) for moment, serial, data in rows]

    async def _rolled_up(self) -> int:
        return int((await self._journal.rows("SELECT serial FROM settled"))[0][0])

    async def _rollups(self, keys: Sequence[tuple[str, str]]) -> list[bytes]:
        sql = """
            SELECT data FROM json_each(?) CROSS JOIN sheets
            ON shelf = json_extract(value, '$[0]') AND name = json_extract(value, '$[1]')
        """
        return [data for (data,) in await self._journal.rows(sql, json.dumps(keys))]

    async def _rollups_between(
        self, kind: str, owner: str | None, since: float, until: float, part: range
    ) -> list[bytes]:
        owners = [] if owner is None else [owner]
        sql = f"""
            SELECT data FROM sheets WHERE shelf = ? {"AND owner = ?" * len(owners)} AND time >= ? AND time < ?
            ORDER BY time DESC LIMIT ? OFFSET ?
        """
        return [data for (data,) in await self._journal.rows(sql, kind, *owners, since, until, len(part), part.start)]

    async def _save_rollups(self, rollups: Sequence[Rollup], rolled_up: int, through: int) -> None:
        def save(db: Connection) -> None:
            if db.execute("UPDATE settled SET serial = ? WHERE serial = ?", (through, rolled_up)).rowcount:
                insert_all(db, "INSERT OR REPLACE INTO sheets", rollups)

        await self._journal.write(save)

    async def prune(self, max_age_s: float, max_bytes: int) -> None:
        cutoff = time.time() - max_age_s
        await self._roll_up()
        rolled_up = await self._rolled_up()
        for table, condition, values in (
            ("records", "micros < ? AND +serial <= ?", (micros(cutoff), rolled_up)),
            ("records", "serial <= ?", (rolled_up - MAX_RECORDS,)),
            *(("sheets", "shelf = ? AND time < ?", (kind, cutoff)) for kind in PRUNED),
        ):
            await self._journal.delete(table, condition, *values)
        await self._journal.shrink()

    async def close(self) -> None:
        await self._journal.close()
