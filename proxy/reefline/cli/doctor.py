"""`reefline doctor`. It exits with 1 if it finds a fault."""

import argparse
import asyncio
import json
import sys

import msgspec

from reefline.cli.options import JUDGE, add_json, add_settings
from reefline.cli.tables import cell
from reefline.doctor import Finding, examine
from reefline.settings.model import Settings

_CHECKED = ("host", "port", "access_token", "trusted_network", "upstream", "ca_file", "window", "tokenizer", *JUDGE)


def configure(parser: argparse.ArgumentParser) -> None:
    add_json(parser)
    add_settings(parser, *_CHECKED)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    findings = asyncio.run(_gathered(arguments, settings))
    healthy = all(finding.level != "fault" for finding in findings)
    if arguments.json:
        print(json.dumps({"ok": healthy, "findings": msgspec.to_builtins(findings)}))
    return 0 if healthy else 1


async def _gathered(arguments: argparse.Namespace, settings: Settings) -> list[Finding]:
    """Each is printed as it comes, since loading a judge can take a while."""
    findings = []
    async for finding in examine(settings, _note):
        findings.append(finding)
        if not arguments.json:
            fix = f"\n{'':24}Fix: {cell(finding.fix)}" if finding.fix else ""
            print(f"{finding.level:9}{finding.check:15}{cell(finding.detail)}{fix}", flush=True)
    return findings


def _note(words: str) -> None:
    print(f"Judge: {words}", file=sys.stderr)
