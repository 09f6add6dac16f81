"""Every setting, and how flags, `REEFLINE_*` variables and `reefline.toml` become one object.

This file imports nothing, so that `status --line` can use `files` without waiting for pydantic.
"""
