import subprocess
import sys

import pytest

from reefline.errors import SettingsError
from reefline.judge import Judge, runtimes
from reefline.judge.local.process import environment
from reefline.settings.model import Settings


@pytest.mark.parametrize(
    ("judge", "present", "apple_silicon", "runtime"),
    [
        ("auto", ["mlx", "torch"], True, "mlx"),
        ("auto", ["torch"], True, "torch"),
        ("auto", ["mlx", "torch"], False, "torch"),
        ("auto", ["mlx"], False, None),
        ("laya", ["mlx"], False, "mlx"),
        ("laya", ["mlx", "torch"], False, "torch"),
    ],
)
def test_the_runtime_suits_the_machine(judge, present, apple_silicon, runtime):
    assert runtimes.choose(judge, present, apple_silicon) == runtime


def test_without_a_runtime_auto_goes_on_and_laya_is_refused(monkeypatch):
    monkeypatch.setattr(runtimes, "installed", list)
    judge = Judge(Settings(), None)
    assert not judge.enabled and "pip install laya" in judge.banner
    with pytest.raises(SettingsError, match="pip install laya"):
        Judge(Settings(judge="laya"), None)


def test_a_folder_that_is_no_checkpoint_is_refused(tmp_path):
    with pytest.raises(SettingsError, match=r"rl_agent_config\.json"):
        runtimes.checkpoint(str(tmp_path))


def test_a_folder_that_is_trained_again_gets_a_new_record(tmp_path):
    names = set()
    for temperature in (1, 2):
        (tmp_path / "rl_agent_config.json").write_text(f'{{"temperature": {temperature}}}')
        names.add(runtimes.checkpoint_name(runtimes.checkpoint(str(tmp_path))))
    assert len(names) == 2 and runtimes.checkpoint_name("a/b") == "a/b"


def test_the_child_sees_no_providers_key():
    given = {"PATH": "/bin", "HF_HOME": "/models", "OPENAI_API_KEY": "k", "AWS_SECRET_ACCESS_KEY": "k"}
    assert environment(given).keys() & given.keys() == {"PATH", "HF_HOME"}


def test_a_judge_that_is_off_loads_none_of_the_machinery():
    code = (
        "import sys; from reefline.judge import Judge; from reefline.settings.model import Settings;"
        "Judge(Settings(judge='off'), None); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"aiohttp", "reefline.judge.asker", "reefline._util.redact", "torch", "mlx"}
