"""Is it helping? The journal's totals, priced and compared."""

from reefline.report.figures import Report, build
from reefline.report.text import render

__all__ = ["Report", "build", "render"]
