"""The embedded store: plans and originals in `state.db`, with a readable copy of each chapter beside it."""

import json
import os
import re
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from sqlite3 import Connection

from reefline.store.archive import GRACE_S, Holding, expendable, pack, unpack
from reefline.store.base import Archived, PlanBinding, Store
from reefline.store.sqlite.database import Database, make_private
from reefline.store.sqlite.journal import SqliteJournal, insert_all

# Append only: users' files record how many of these they have had.
# What changes (`used`) is kept apart from what is large, because SQLite rewrites a whole row to change a part.
MIGRATIONS = (
    """
    CREATE TABLE claims (
        family TEXT, depth INTEGER, generation INTEGER, key BLOB, plan TEXT NOT NULL,
        PRIMARY KEY (family, depth, generation, key)
    ) WITHOUT ROWID;
    CREATE INDEX claims_plan ON claims (plan);
    CREATE TABLE plans (id TEXT PRIMARY KEY, used REAL NOT NULL) WITHOUT ROWID;
    CREATE TABLE plan_data (id TEXT PRIMARY KEY, cites TEXT NOT NULL, data BLOB NOT NULL);
    CREATE TABLE originals (id TEXT PRIMARY KEY, used REAL NOT NULL, size INTEGER NOT NULL, file TEXT) WITHOUT ROWID;
    CREATE TABLE original_data (
        id TEXT PRIMARY KEY, kind TEXT NOT NULL, caller TEXT NOT NULL, title BLOB NOT NULL, text BLOB NOT NULL
    );
    CREATE TABLE named (name BLOB PRIMARY KEY, expires REAL, value BLOB NOT NULL)
    """,
)
_NAMED = "SELECT value FROM named WHERE name = ? AND (expires IS NULL OR expires > ?)"
_LISTED = "id IN (SELECT value FROM json_each(?))"


def chapter_file(chapter: Archived) -> str:
    """Named by its id alone, since a title quotes the conversation and could put a secret in a file's name."""
    return f"{re.sub(r'[^0-9a-z]', '', chapter.id.removeprefix('reef:'))}.md"


def open_sqlite(folder: Path) -> Store:
    state = SqliteState(folder)
    journal = SqliteJournal(folder, state.touch)
    return Store(state, state, state, journal, (state, journal))


class SqliteState:
    def __init__(self, folder: Path) -> None:
        self._state = Database(folder / "state.db", MIGRATIONS)
        self._chapters = folder.absolute() / "chapters"

    async def bindings(self, family: str, shallowest: int, deepest: int) -> list[PlanBinding]:
        sql = """
            SELECT depth, key, generation, plan FROM claims WHERE family = ? AND depth BETWEEN ? AND ?
            ORDER BY depth DESC, generation DESC
        """
        return [PlanBinding(*row) for row in await self._state.peek(sql, family, shallowest, deepest)]

    async def bind(self, family: str, claim: PlanBinding) -> str:
        def add(db: Connection) -> str:
            place = family, claim.depth, claim.revision, claim.key
            db.execute("INSERT OR IGNORE INTO claims VALUES (?, ?, ?, ?, ?)", (*place, claim.plan))
            sql = "SELECT plan FROM claims WHERE (family, depth, generation, key) = (?, ?, ?, ?)"
            plan: str = db.execute(sql, place).fetchone()[0]
            _use(db, "plans", [plan])
            return plan

        return await self._state.write(add, durable=True)

    async def missing(self, ids: Sequence[str]) -> list[str]:
        sql = "SELECT json_group_array(value) FROM json_each(?) WHERE value NOT IN (SELECT id FROM original_data)"
        return list(json.loads((await self._state.peek(sql, json.dumps(ids)))[0][0]))

    async def holds(self, ids: Sequence[str]) -> bool:
        return not await self.missing(ids)

    async def put_plan(self, id: str, data: bytes, cites: Sequence[str], originals: Sequence[Archived]) -> None:
        def put(db: Connection) -> None:
            now = time.time()
            rows = [(each.id, each.kind, each.caller, pack(each.title), pack(each.text)) for each in originals]
            insert_all(db, "INSERT OR IGNORE INTO original_data", rows)
            held = [(each.id, now, len(row[-1]), self._copy(each)) for each, row in zip(originals, rows, strict=True)]
            insert_all(db, "INSERT OR IGNORE INTO originals", held)
            _use(db, "originals", cites)
            db.execute("INSERT OR IGNORE INTO plan_data VALUES (?, ?, ?)", (id, json.dumps(list(cites)), data))
            db.execute("INSERT OR REPLACE INTO plans VALUES (?, ?)", (id, now))

        await self._state.write(put)  # the binding that follows is durable, and makes all before it so

    def _copy(self, original: Archived) -> str | None:
        """Write a chapter out for people to read. Recall reads the database, so the copy may be edited or removed."""
        if original.kind != "chapter":
            return None
        self._chapters.mkdir(mode=0o700, exist_ok=True)
        make_private(self._chapters)
        name = chapter_file(original)
        with open(self._chapters / name, "wb", opener=partial(os.open, mode=0o600)) as file:
            file.write(original.text.encode(errors="backslashreplace"))
        return name

    async def plan(self, id: str) -> bytes | None:
        rows = await self._state.rows("SELECT data FROM plan_data WHERE id = ?", id)
        return rows[0][0] if rows else None

    async def original(self, id: str) -> Archived | None:
        def read(db: Connection) -> Archived | None:
            row = db.execute("SELECT kind, title, text, caller FROM original_data WHERE id = ?", (id,)).fetchone()
            return Archived(id, row[0], unpack(row[1]), unpack(row[2]), row[3]) if row else None

        return await self._state.read(read)

    async def get(self, name: str) -> bytes | None:
        rows = await self._state.peek(_NAMED, pack(name), time.time())
        return rows[0][0] if rows else None

    async def put(self, name: str, value: bytes, ttl_s: float | None = None) -> None:
        row = pack(name), None if ttl_s is None else time.time() + ttl_s, value
        await self._state.write(lambda db: insert_all(db, "INSERT OR REPLACE INTO named", [row]))

    async def swap(self, name: str, expected: bytes | None, value: bytes) -> bool:
        def step(db: Connection) -> bool:
            if unchanged := (db.execute(_NAMED, (pack(name), time.time())).fetchone() or (None,))[0] == expected:
                insert_all(db, "INSERT OR REPLACE INTO named", [(pack(name), None, value)])
            return bool(unchanged)

        return await self._state.write(step)

    async def increment(self, name: str, ttl_s: float) -> int:
        def step(db: Connection) -> int:
            now = time.time()
            row = db.execute("SELECT expires, value FROM named WHERE name = ? AND expires > ?", (pack(name), now))
            expires, value = row.fetchone() or (now + ttl_s, 0)
            insert_all(db, "INSERT OR REPLACE INTO named", [(pack(name), expires, b"%d" % (int(value) + 1))])
            return int(value) + 1

        return await self._state.write(step)

    async def touch(self, plans: Sequence[str]) -> None:
        await self._state.write(lambda db: _use(db, "plans", plans))

    async def prune(self, max_age_s: float, max_bytes: int) -> None:
        now = time.time()
        while await self._state.write(partial(_drop_plans, cutoff=now - max_age_s)):
            pass
        ids = await self._state.read(lambda db: expendable(_holdings(db), _cited(db), now, max_age_s, max_bytes))
        for start in range(0, len(ids), 200):
            await self._state.write(partial(self._drop_originals, ids=ids[start : start + 200], cutoff=now - GRACE_S))
        await self._state.delete("named", "expires < ?", now)
        await self._state.shrink()

    def _drop_originals(self, db: Connection, ids: Sequence[str], cutoff: float) -> None:
        sql = f"SELECT id, file FROM originals WHERE {_LISTED} AND used < ?"
        files = dict(db.execute(sql, (json.dumps(ids), cutoff)).fetchall())
        for table in ("originals", "original_data"):
            db.execute(f"DELETE FROM {table} WHERE {_LISTED}", (json.dumps(list(files)),))
        for name in filter(None, files.values()):
            (self._chapters / name).unlink(missing_ok=True)

    async def close(self) -> None:
        await self._state.close()


def _use(db: Connection, table: str, ids: Sequence[str]) -> None:
    db.execute(f"UPDATE {table} SET used = ? WHERE {_LISTED}", (time.time(), json.dumps(list(ids))))


def _drop_plans(db: Connection, cutoff: float) -> int:
    ids = [id for (id,) in db.execute("SELECT id FROM plans WHERE used < ? LIMIT 100", (cutoff,))]
    for table, column in (("claims", "plan"), ("plans", "id"), ("plan_data", "id")):
        db.execute(f"DELETE FROM {table} WHERE {column} IN (SELECT value FROM json_each(?))", (json.dumps(ids),))
    return len(ids)


def _holdings(db: Connection) -> list[Holding]:
    return [Holding(*row) for row in db.execute("SELECT used, size, id FROM originals")]


def _cited(db: Connection) -> set[str]:
    return {id for (cites,) in db.execute("SELECT cites FROM plan_data") for id in json.loads(cites)}
