"""How large a request each model takes: as the user set it, as its server says, or as its refusals showed."""

from reefline.windows.registry import Windows
from reefline.windows.window import Window

__all__ = ["Window", "Windows"]
