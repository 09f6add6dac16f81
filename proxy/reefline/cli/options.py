"""Flags that commands share, made from the settings so that each means the same everywhere."""

import argparse

from reefline.settings import model as declared
from reefline.settings.model import Settings
from reefline.settings.sources import load

POLICY = ("window", "prefer", "trigger", "target", "compacts_at", "arrival_floor", "pins", "output_patterns")
JUDGE = ("judge", "judge_model", "judge_deadline", "judge_key_env", "judge_daily_cap")
EVERYTHING = tuple(name for name in declared.FIELDS if name not in declared.TABLES)
_PREFIX = "setting_"


def add_settings(parser: argparse.ArgumentParser, *names: str) -> None:
    """Add the flags of these settings, and `--state-dir`, `--store` and `--config`."""
    group = parser.add_argument_group("settings")
    defaults = Settings()
    for name in dict.fromkeys((*names, "state_dir", "store")):
        about, valid = declared.describe(name)
        default, flag, dest = getattr(defaults, name), declared.flag(name), _PREFIX + name
        if isinstance(default, bool):
            action = argparse.BooleanOptionalAction
            group.add_argument(flag, dest=dest, action=action, default=argparse.SUPPRESS, help=about)
            continue
        repeats = declared.is_list(name)
        detail = "may be repeated" if repeats else valid + (f"; default {default}" if default else "")
        group.add_argument(
            flag,
            dest=dest,
            action="append" if repeats else "store",
            default=argparse.SUPPRESS,
            metavar=name.rpartition("_")[2].upper(),
            help=f"{about} ({detail})",
        )
    group.add_argument(
        "--config", dest=_PREFIX + "config", default=argparse.SUPPRESS, metavar="FILE", help="The configuration file"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print JSON")


def settings_of(arguments: argparse.Namespace) -> Settings:
    given = vars(arguments)
    return load({name.removeprefix(_PREFIX): given[name] for name in given if name.startswith(_PREFIX)})
