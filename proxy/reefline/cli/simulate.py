"""`reefline simulate`."""

import argparse
import asyncio
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from reefline._util.terminal import printable
from reefline.cli.options import JUDGE, POLICY, add_json, add_settings
from reefline.cli.tables import dollars, percent, table
from reefline.errors import ReeflineError
from reefline.settings.model import Settings

if TYPE_CHECKING:
    from reefline.judge import Standing
    from reefline.simulate.results import Figures, Result

_PATIENT_S = 600.0  # live, the judge is asked ahead while the model thinks; here there is no such time
_ROWS: dict[str, Callable[["Figures"], object]] = {
    "Requests": lambda figures: figures.requests,
    "  over the window": lambda figures: figures.over_window,
    "Largest request": lambda figures: figures.largest_request,
    "Input tokens": lambda figures: figures.input_tokens,
    "  read from the cache": lambda figures: percent(figures.cached_tokens / (figures.input_tokens or 1)),
    "Cost, with caching": lambda figures: dollars(figures.cost),
    "Reliefs or compactions": lambda figures: figures.reliefs + figures.compactions,
    "Lost names": lambda figures: figures.lost_names,
    "Lost lines": lambda figures: figures.lost_lines,
    "Turns with a loss": lambda figures: figures.turns_with_losses,
}


class _Found(NamedTuple):
    results: list["Result"]
    left_out: list[str]
    tokenizer: str
    judge_records: list["Standing"]
    """How the judge did in this simulation, starting from no record."""


def configure(parser: argparse.ArgumentParser) -> None:
    about = (
        "Logs of Claude Code, Codex, Gemini CLI, Qwen Code, pi, Cline or mini-swe-agent, saved request bodies or "
        "tapes; or folders of logs and tapes"
    )
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=about)
    parser.add_argument("--model", help="Take this model's window and prices, in place of those that the files name")
    add_json(parser)
    add_settings(parser, *POLICY, "tokenizer", *JUDGE)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    from reefline.simulate.results import total

    logging.getLogger("reefline").addHandler(logging.NullHandler())
    results, left_out, unit, records = asyncio.run(_simulate(arguments.files, arguments.model, settings))
    if not results:
        raise ReeflineError("\n".join(f"cannot simulate {why}" for why in left_out))
    if arguments.json:
        found = {
            "files": results,
            "total": total(results),
            "left_out": left_out,
            "tokenizer": unit,
            "judge_records": records,
        }
        print(json.dumps(msgspec.to_builtins(found), indent=2))
        return 0
    shown = [*results, total(results)] if results[1:] else results
    closing = [*(f"Left out {why}" for why in left_out), *(each.summary for each in records), *_advice(shown[-1])]
    print(printable("\n\n".join([*map(_describe, shown), "\n".join(closing)])))
    return 0


async def _simulate(paths: list[Path], model: str | None, settings: Settings) -> _Found:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    from reefline.judge import Judge
    from reefline.simulate import files
    from reefline.simulate.simulation import Simulation
    from reefline.store import opened
    from reefline.wire.tokens import TokenizerLoader

    tokenizers, console, found = TokenizerLoader(), Console(stderr=True), files.find(paths)
    if settings.tokenizer == "o200k":
        tokenizers.load()
    if "judge_deadline" not in settings.explicit:
        settings = settings.but(judge_deadline=_PATIENT_S)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    results, left_out = [], []
    async with AsyncExitStack() as stack:
        bar = stack.enter_context(Progress(*columns, console=console, transient=True, disable=not console.is_terminal))
        task = bar.add_task("Loading", total=None)
        store = await stack.enter_async_context(opened(settings))  # only for a hosted judge's daily cap
        judge = Judge(
            settings, store, quiet=True, rehearsal=True, progress=lambda words: bar.update(task, description=words)
        )
        stack.push_async_callback(judge.close)
        status, tokenizer = await judge.wait_until_ready(), await tokenizers.wait_until_ready()
        if status.state == "failed" and settings.judge != "auto":
            raise ReeflineError(f"the judge is not ready: {status.detail}")
        if status.state == "failed":
            left_out.append(f"the judge: {status.detail}")
        ready = judge if status.state == "ready" else None
        for source in files.read(found):
            if not source.steps:
                left_out.append(f"{source.name}: {'; '.join(source.notes) or 'it holds no request to a model'}")
                continue
            for step in source.steps if model else ():
                step.model = model or step.model
            passes = 2 if ready else 1
            bar.reset(task, total=passes * len(source.steps), description=printable(Path(source.name).name)[-48:])
            results.append(await Simulation(source, settings, tokenizer, partial(bar.advance, task)).run(ready))
        return _Found(results, left_out, tokenizer.unit, await judge.standings())


def _describe(result: "Result") -> str:
    columns = {"No proxy": result.no_proxy, "Own compaction": result.compaction, "Reefline": result.reefline}
    if result.with_judge:
        columns["With the judge"] = result.with_judge
    rows = [("", *columns), *((name, *map(value, columns.values())) for name, value in _ROWS.items())]
    if result.with_judge:
        rows.append(("Judge's clear answers", None, None, None, result.with_judge.judge_answers))
    models = [
        f"{model or 'no model named'}, " + (f"window {size:,}" if size else "window unknown")
        for model, size in result.windows.items()
    ]
    title = f"{result.name} ({'; '.join([result.kind, *models])})" if result.kind else result.name
    return "\n".join(
        [title, table(rows, right=(1, 2, 3, 4), indent="  "), *(f"  Note: {note}" for note in result.notes)]
    )


def _advice(result: "Result") -> Iterator[str]:
    figures = result.reefline
    if result.compaction.compactions:
        yield (
            "Own compaction is a model of the client summarising its history by itself: it keeps the user's words and "
            "the newest steps. A real summary may keep more."
        )
    if figures.reliefs or result.compaction.compactions:
        yield "A loss is a name or line that the model went on to use, and that the shortened request no longer held."
    elif not figures.over_window:
        yield "Nothing was shortened. To see Reefline at work, try a smaller --window or --trigger."
    if result.no_proxy.over_window:
        yield "With no proxy, requests over the window would have failed; they are billed here as if they had fitted."
    if figures.over_window:
        yield "Requests that Reefline could not bring under the window were refused, and are not billed."
    if figures.unpriced:
        yield f"The cost leaves out {figures.unpriced:,} requests whose model has no list price; see --model."
    if figures.failures:
        yield f"Reefline's own logic failed on {figures.failures:,} requests, which went on under their last plan."
