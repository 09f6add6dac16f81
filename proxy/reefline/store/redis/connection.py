"""The connection to Valkey or Redis: short waits, a checked format, and errors that hold no password."""

import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from redis import RedisError
from redis import TimeoutError as RedisTimeoutError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from reefline.errors import SettingsError, StoreError

FORMAT = 1
PREFIX = "{reefline}:"
TIMEOUT_S = 2.0
REST_S = 1.0
"""After a timeout, calls fail at once for this long, so that a silent server does not hold up every request."""

Command = Sequence[str | bytes | int | float]


class Link:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if url.count("@") > parts.netloc.count("@"):
                raise ValueError("a part of the password would be taken for the host")
            self._address = parts.netloc.rpartition("@")[2]
            pool = BlockingConnectionPool.from_url(
                url,
                max_connections=32,
                timeout=TIMEOUT_S,
                socket_timeout=TIMEOUT_S,
                socket_connect_timeout=TIMEOUT_S,
                retry=Retry(NoBackoff(), 0),  # a command that may have run is never sent again
                protocol=2,
                encoding_errors="surrogatepass",
            )
            pool.connection_class(**pool.connection_kwargs)  # not connected, but it refuses unknown options
        except (ValueError, TypeError):  # the message may quote part of a password
            raise SettingsError(
                "store must look like redis://[user:password@]host[:port][/database], with any / ? # or @ in the "
                "password percent-encoded"
            ) from None
        self._redis = Redis.from_pool(pool)
        self._checked = False
        self._rest_until = 0.0

    async def call(self, *command: str | bytes | int | float) -> Any:
        return (await self.batch([command], atomic=False))[0]

    async def script(self, source: str, *values: str | bytes | int | float) -> Any:
        """Run Lua atomically. It finds the key prefix in `P` and the values in `ARGV`."""
        return await self.call("EVAL", f"local P = KEYS[1] {source}", 1, PREFIX, *values)

    async def batch(self, commands: Sequence[Command], atomic: bool = True) -> list[Any]:
        """Send commands in one round trip."""
        if time.monotonic() < self._rest_until:
            raise StoreError(f"the store at {self._address} does not answer")
        try:
            if not self._checked:
                await self._check()
            pipeline = self._redis.pipeline(transaction=atomic)
            for command in commands:
                pipeline.execute_command(*command)
            return list(await pipeline.execute())
        except (RedisError, OSError) as error:
            self._checked = False
            if isinstance(error, RedisTimeoutError):
                self._rest_until = time.monotonic() + REST_S
            cause = str(error).rpartition("caused error: ")[2]  # what precedes it quotes the command's data
            raise StoreError(f"cannot use the store at {self._address}: {cause}") from None

    async def _check(self) -> None:
        found: Any = await self._redis.get(PREFIX + "format")
        if found is None:
            await self._redis.set(PREFIX + "format", FORMAT, nx=True)
        elif found != b"%d" % FORMAT:
            raise StoreError(
                f"the store at {self._address} has format {found.decode(errors='replace')}, and this Reefline "
                f"reads {FORMAT}: upgrade Reefline, or choose another database"
            )
        self._checked = True

    async def close(self) -> None:
        await self._redis.aclose()
