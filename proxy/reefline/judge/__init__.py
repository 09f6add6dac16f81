"""The judge: a decision model that helps to rank old passages, as far as its record allows. It never decides a cut."""

from reefline.judge.judge import Judge, JudgeStatus, Probe, probe
from reefline.judge.local.sharing import LayaAddress, sharing_laya
from reefline.judge.record import Standing, standings
from reefline.judge.situation import Situation

__all__ = [
    "Judge",
    "JudgeStatus",
    "LayaAddress",
    "Probe",
    "Situation",
    "Standing",
    "probe",
    "sharing_laya",
    "standings",
]
