"""Which Laya runtime to use, and how to get one."""

import platform
import shlex
import sys
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path

from reefline.errors import SettingsError

DEFAULT_MODEL = "convaiinnovations/laya"
MODULES = {"mlx": "laya_mlx", "torch": "laya"}  # each runtime has the name of the library that it runs on


def installed() -> list[str]:
    return [runtime for runtime, module in MODULES.items() if find_spec(module) and find_spec(runtime)]


def on_apple_silicon() -> bool:
    return (sys.platform, platform.machine()) == ("darwin", "arm64")


def choose(judge: str, present: Collection[str], apple_silicon: bool) -> str | None:
    """The best runtime for `auto` or `laya`. On a CPU, MLX is too slow to be taken unasked."""
    order = ("mlx", "torch") if apple_silicon else ("torch", "mlx") if judge == "laya" else ("torch",)
    return next((runtime for runtime in order if runtime in present), None)


def install_command() -> str:
    pip = f"{shlex.quote(sys.executable)} -m pip install"
    if on_apple_silicon():
        return f"{pip} laya-mlx"
    checkout = Path(__file__).parents[3]
    in_checkout = (checkout / "proxy" / "reefline").is_dir()
    laya = "-e " + shlex.quote(f"{checkout}[laya]") if in_checkout else "laya"
    note = " (install torch's CPU build first to avoid gigabytes of CUDA)" if sys.platform == "linux" else ""
    return f"{pip} torch==2.13.0 {laya}{note}"


def checkpoint(model: str | None) -> str:
    """A checkpoint folder's full path, or a name on the model hub."""
    if not model:
        return DEFAULT_MODEL
    folder = Path(model).expanduser()
    if (folder / "rl_agent_config.json").is_file():
        return str(folder.resolve())
    if folder.is_absolute() or model.startswith(".") or folder.exists():
        raise SettingsError(
            f"judge_model must be a model name or a checkpoint folder, and {folder} holds no rl_agent_config.json"
        )
    return model
