"""Which Laya runtime to use, and how to get one."""

import hashlib
import platform
import shlex
import sys
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path

from reefline.errors import SettingsError

DEFAULT_MODEL = "convaiinnovations/laya"
MODULES = {"mlx": "laya_mlx", "torch": "laya"}  # each runtime has the name of the library that it runs on
_CONFIGURATION = "rl_agent_config.json"


def installed() -> list[str]:
    return [runtime for runtime, module in MODULES.items() if find_spec(module) and find_spec(runtime)]


def on_apple_silicon() -> bool:
    return (sys.platform, platform.machine()) == ("darwin", "arm64")


def choose(judge: str, present: Collection[str], apple_silicon: bool) -> str | None:
    """The best runtime for `auto` or `laya`. On a CPU, MLX is too slow to be taken unasked."""
    order = ("mlx", "torch") if apple_silicon else ("torch", "mlx") if judge == "laya" else ("torch",)
    return next((runtime for runtime in order if runtime in present), None)


def for_judge(judge: str) -> str | None:
    """The runtime that this value of the setting takes here, if any. For `laya` there has to be one."""
    runtime = choose(judge, installed(), on_apple_silicon()) if judge in ("auto", "laya") else None
    if judge == "laya" and not runtime:
        raise SettingsError(f"no Laya runtime is installed. Run: {install_command()}")
    return runtime


def why_none() -> str:
    cause = "MLX is too slow on this CPU" if installed() else "no Laya runtime"
    return f"{cause}, so the rules work alone. To add Laya: {install_command()}"


def install_command() -> str:
    package = "laya-mlx" if on_apple_silicon() else "laya"
    return f"{shlex.quote(sys.executable)} -m pip install {package}"


def checkpoint(model: str | None) -> str:
    """A checkpoint folder's full path, or a name on the model hub."""
    if not model:
        return DEFAULT_MODEL
    folder = Path(model).expanduser()
    if (folder / _CONFIGURATION).is_file():
        return str(folder.resolve())
    if folder.is_absolute() or model.startswith(".") or folder.exists():
        raise SettingsError(
            f"judge_model must be a model name or a checkpoint folder, and {folder} holds no {_CONFIGURATION}"
        )
    return model


def checkpoint_name(model: str) -> str:
    """A folder is known by its name and a digest of its configuration, which each training rewrites."""
    if not Path(model).is_absolute():
        return model
    try:
        digest = hashlib.sha256((Path(model) / _CONFIGURATION).read_bytes()).hexdigest()
    except OSError as error:
        raise SettingsError(f"cannot read judge_model's {_CONFIGURATION}: {error.strerror}") from error
    return f"{Path(model).name} {digest[:8]}"
