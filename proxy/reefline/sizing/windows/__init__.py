"""How large a request each model takes: as the user set it, as its server says, or as its refusals showed."""

from reefline.sizing.windows.registry import Windows
from reefline.sizing.windows.window import Window, WindowQuery

__all__ = ["Window", "WindowQuery", "Windows"]
