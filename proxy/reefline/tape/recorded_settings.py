"""Which settings a tape holds, and which of today's take their place in a replay."""

import time

from msgspec.structs import asdict

from reefline import __version__
from reefline.settings.model import Settings
from reefline.tape.lines import RecordedSettings, Recording

_NAMES = RecordedSettings.__struct_fields__


def recording_of(settings: Settings) -> Recording:
    regime = RecordedSettings(**{name: getattr(settings, name) for name in _NAMES})
    explicit = sorted(settings.explicit.intersection(_NAMES))
    return Recording(__version__, time.time(), regime, explicit, settings.match_ignore, settings.match_ignore_fields)


def as_recorded(today: Settings, recording: Recording) -> Settings:
    return today.but(**asdict(recording.settings), explicit=frozenset(recording.explicit))


def for_replay(today: Settings, recording: Recording) -> Settings:
    """Flags and variables outrank the tape. A configuration file does so only in strict mode, which tests it."""
    defaults = Settings()

    def is_todays(name: str) -> bool:
        if name in today.explicit:
            return True
        changed = bool(getattr(today, name) != getattr(defaults, name))
        return today.strict and (changed or name not in recording.explicit) if today.config else changed

    kept = {name: value for name, value in asdict(recording.settings).items() if not is_todays(name)}
    return today.but(**kept, explicit=today.explicit | (kept.keys() & recording.explicit))
