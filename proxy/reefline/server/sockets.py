"""The listening sockets. This imports little, so that `serve` can open them before it loads the rest."""

import errno
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from reefline.errors import ReeflineError

BACKLOG = 1024
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}
_NOT_ON_THIS_MACHINE = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)  # as localhost's IPv6 address is in many containers


@contextmanager
def bound(host: str, port: int) -> Iterator[list[socket.socket]]:
    """A socket for each of the host's addresses, all on one port. Connections wait on them until they are accepted."""
    with ExitStack() as stack:
        sockets: list[socket.socket] = []
        try:
            found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
            addresses = list(dict.fromkeys((family, address) for family, *_, address in found))
            for family, address in addresses:
                try:
                    opened = socket.create_server((address[0], port, *address[2:]), family=family, backlog=BACKLOG)
                except OSError as error:
                    if error.errno in _NOT_ON_THIS_MACHINE and (sockets or (family, address) != addresses[-1]):
                        continue
                    raise OSError(error.errno, os.strerror(error.errno or 0)) from error
                sockets.append(stack.enter_context(opened))
                port = opened.getsockname()[1]
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not a host name"
            raise ReeflineError(f"cannot listen on {host} port {port}: {cause}") from error
        yield sockets


def origin_of(host: str, sockets: Sequence[socket.socket]) -> str:
    """The URL at which a program on this machine reaches these sockets."""
    host = _WILDCARDS.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{sockets[0].getsockname()[1]}"
