"""One SQLite file that processes share: private, migrated, kept off the event loop, and reopened after a fault."""

import asyncio
import os
import sqlite3
import stat
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection
from typing import Any, TypeVar

from reefline.errors import StoreError

LOCK_WAIT_S = 2.0
FAULTS = (sqlite3.Error, OSError, ValueError, OverflowError)

T = TypeVar("T")
_creating = threading.Lock()  # closing any descriptor of a file drops the whole process's SQLite locks on it


def make_private(path: Path) -> None:
    """Take away the group's and others' access. A folder that is meant for everyone, like /tmp, is left as it is."""
    mode = path.stat().st_mode
    if mode & 0o077 and not mode & stat.S_ISVTX:
        with suppress(PermissionError):  # someone else's folder, as volumes often are; our files in it are private
            path.chmod(stat.S_IMODE(mode) & ~0o077)


class _ThreadConnection:
    """A connection for one thread, opened when first needed, and again if its file was removed or replaced."""

    def __init__(self, path: Path, connect: Callable[[], Connection]) -> None:
        self._path, self._connect = str(path), connect
        self._connection: Connection | None = None
        self._inode = 0

    def run(self, work: Callable[[Connection], T]) -> T:
        try:
            if self._connection is None or self._moved():
                self.close()
                self._connection = self._connect()
                self._inode = os.stat(self._path).st_ino
            return work(self._connection)
        except BaseException:
            self.close()  # which also rolls back
            raise

    def _moved(self) -> bool:
        try:
            return os.stat(self._path).st_ino != self._inode
        except FileNotFoundError:
            return True

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


class Database:
    def __init__(self, path: Path, migrations: Sequence[str]) -> None:
        self._path, self._migrations = path.absolute(), migrations
        self._writer = _ThreadConnection(self._path, self._open), ThreadPoolExecutor(1, "reefline-write")
        self._reader = _ThreadConnection(self._path, self._open), ThreadPoolExecutor(1, "reefline-read")
        self._inline = _ThreadConnection(self._path, self._open_inline)

    async def write(self, work: Callable[[Connection], T], durable: bool = False) -> T:
        """Run one transaction. Every commit survives a killed process; a durable one survives a power cut too."""

        def transact(connection: Connection) -> T:
            connection.executescript(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}; BEGIN IMMEDIATE")
            result = work(connection)
            connection.commit()
            return result

        return await self._submit(*self._writer, transact)

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await self._submit(*self._reader, work)

    async def rows(self, sql: str, *values: object) -> list[Any]:
        return await self.read(lambda connection: connection.execute(sql, values).fetchall())

    async def peek(self, sql: str, *values: object) -> list[Any]:
        """A small indexed read, on the caller's thread. Only if that would have to wait does it move to another."""
        try:
            return self._inline.run(lambda connection: connection.execute(sql, values).fetchall())
        except FAULTS:
            return await self.rows(sql, *values)

    async def delete(self, table: str, condition: str, *values: object) -> None:
        """Delete in short transactions, so that other writers get their turns."""
        sql = f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {condition} LIMIT 500)"
        while await self.write(lambda connection: connection.execute(sql, values).rowcount):
            await asyncio.sleep(0.005)

    async def shrink(self) -> None:
        """Give free pages back to the file system, a few at a time."""
        for _ in range(0, (await self.rows("PRAGMA freelist_count"))[0][0], 2000):
            await self._submit(*self._writer, lambda db: db.executescript("PRAGMA incremental_vacuum(2000)").close())

    async def close(self) -> None:
        self._inline.close()
        for link, thread in (self._reader, self._writer):
            await asyncio.get_running_loop().run_in_executor(thread, link.close)
            thread.shutdown(wait=False)

    async def _submit(self, link: _ThreadConnection, thread: ThreadPoolExecutor, work: Callable[[Connection], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(thread, link.run, work)
        except FAULTS as error:
            damaged = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
            advice = ". It is damaged: restore it, or move it and any -wal and -shm file away" if damaged else ""
            raise StoreError(f"cannot use {self._path}: {error}{advice}") from error

    def _open_inline(self) -> Connection:
        connection = sqlite3.connect(f"{self._path.as_uri()}?mode=ro", timeout=0, uri=True, check_same_thread=False)
        try:
            if _version(connection) != len(self._migrations):
                raise sqlite3.OperationalError("another version")
        except BaseException:
            connection.close()
            raise
        return connection

    def _open(self) -> Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        make_private(self._path.parent)
        with _creating:
            with suppress(FileExistsError):
                self._path.touch(mode=0o600, exist_ok=False)  # SQLite gives its WAL files the same mode
            connection = sqlite3.connect(self._path, timeout=LOCK_WAIT_S, isolation_level=None)
        try:
            for suffix in ("", "-wal", "-shm"):
                with suppress(FileNotFoundError):
                    make_private(self._path.with_name(self._path.name + suffix))
            self._migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _migrate(self, connection: Connection) -> None:
        connection.execute("PRAGMA journal_size_limit = 16000000")
        if _version(connection) < len(self._migrations):
            _use_wal(connection)
            connection.execute("BEGIN IMMEDIATE")
            for number in range(_version(connection), len(self._migrations)):  # another process may have been first
                for statement in self._migrations[number].split(";"):
                    connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {number + 1}")
            connection.commit()
        if (version := _version(connection)) > len(self._migrations):
            raise StoreError(
                f"{self._path} has format {version}, and this Reefline reads up to {len(self._migrations)}: "
                "upgrade Reefline, or choose another state_dir"
            )


def _version(connection: Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _use_wal(connection: Connection) -> None:
    """SQLite does not wait for the lock that this takes, so processes that start together have to try again."""
    deadline = time.monotonic() + LOCK_WAIT_S
    while True:
        try:
            connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return
