"""Reefline: a proxy that keeps an agent's requests inside its model's context window.

    with reefline.Proxy() as proxy:
        client = anthropic.Anthropic(base_url=proxy.anthropic_url)

Importing this package loads nothing else. The proxy is imported when one of its names is first used.
"""

TYPE_CHECKING = False  # type checkers take this name as true, and importing `typing` takes time
if TYPE_CHECKING:
    from reefline.api import Proxy, ReeflineError, recall_schema

__all__ = ["Proxy", "ReeflineError", "recall_schema"]
__version__ = "0.1.0"

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'reefline' has no attribute {name!r}")
        from reefline import api

        return getattr(api, name)

    def __dir__():
        return sorted({*globals(), *__all__})
