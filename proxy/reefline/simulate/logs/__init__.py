"""Readers of agents' own logs. Each turns a log's rows into the requests that the agent made."""

from reefline.simulate.logs.base import Log
from reefline.simulate.logs.claude import ClaudeLog
from reefline.simulate.logs.cline import ClineLog
from reefline.simulate.logs.codex import CodexLog
from reefline.simulate.logs.gemini import GeminiLog
from reefline.simulate.logs.mini_swe import MiniSweLog
from reefline.simulate.logs.pi import PiLog
from reefline.simulate.logs.qwen import QwenLog

# The first that recognises a row reads the file. Claude Code's comes last, since other agents copy its outline.
LOGS: tuple[type[Log], ...] = (MiniSweLog, GeminiLog, ClineLog, PiLog, QwenLog, CodexLog, ClaudeLog)
