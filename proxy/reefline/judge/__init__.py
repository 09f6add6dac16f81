"""The judge: a decision model that ranks old results. It never decides what may be cut."""

from reefline.judge.judge import Judge, JudgeStatus, Probe, probe

__all__ = ["Judge", "JudgeStatus", "Probe", "probe"]
