"""The command line. Each command imports what it needs, so that --help is quick."""

import argparse
import dataclasses
import json
import math
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from ..errors import GaugeboardError, GaugeboardWarning, UsageError, printable
from ..log.folders import STEPS_FILE, logs_at, logs_inside
from ..version import __version__
from . import run as launcher
from .statuses import COULD_NOT_RUN, FOUND_TROUBLE, INTERRUPTED, status_of


def _outputs(args: argparse.Namespace) -> dict[Path, Path | None]:
    """Each log that RUN stands for, and the place for its output: for several, one each."""
    out, logs = args.output, logs_inside(args.run)
    if out is None or len(logs) < 2:
        return dict.fromkeys(logs or [args.run], out)
    if out.suffix and not out.is_dir():
        return {log: out.with_stem(f"{out.stem}-{log.name}") for log in logs}
    return {log: out / log.name for log in logs}


def _plot(args: argparse.Namespace) -> int:
    from ..dashboard.picture.figure import plot

    drawn: dict[Path, int] = {}
    while True:
        for log, out in _outputs(args).items():
            steps = log / STEPS_FILE if log.is_dir() else log.with_name(STEPS_FILE)
            size = steps.stat().st_size if steps.exists() else 0
            if size != drawn.get(log):
                out = out or steps.with_name("summary.png" if args.summary else "dashboard.png")
                plot(log, out, summary=args.summary)
                print(out, flush=True)
            drawn[log] = size
        if not args.watch:
            return 0
        time.sleep(args.interval)


def _diagnose(args: argparse.Namespace) -> int:
    from ..diagnosis.terminal import verdict_on

    findings, text = verdict_on(logs_at(args.run), args.ignore)
    print(json.dumps(list(map(dataclasses.asdict, findings)), indent=2) if args.json else text)
    return status_of(findings)


def _suspects(args: argparse.Namespace) -> int:
    from ..diagnosis.suspects.table import save_suspects, suspects, suspects_text

    table = suspects(args.run)
    if args.output is None:
        print(suspects_text(table, args.count or 20))
    else:
        save_suspects(table.iloc[: args.count], args.output)
        print(printable(table.attrs["trust"]), args.output, sep="\n")
    return 0


def _report(args: argparse.Namespace) -> int:
    from ..dashboard.page.report import report

    for log, out in _outputs(args).items():
        print(report(log, out))
    return 0


def _serve(args: argparse.Namespace) -> int:
    from ..dashboard.page.server import serve

    serve(args.runs, args.host, args.port, args.allow_host)
    return 0


def _compare(args: argparse.Namespace) -> int:
    from ..dashboard.comparison import in_words
    from ..dashboard.page.report import SUFFIXES, write_report
    from ..dashboard.picture.overlay import overlay
    from ..log.reader import load

    runs = [load(log) for folder in args.runs for log in logs_at(folder)]
    if len(runs) < 2:
        raise UsageError("There is nothing to compare one run with. Pass two or more.")
    sentences = in_words(runs)
    if args.output.suffix.lower() in SUFFIXES:
        write_report(runs, args.output)
    else:
        overlay(runs, sentences, args.output)
    print(*map(printable, sentences), args.output, sep="\n")
    return 0


def _export(args: argparse.Namespace) -> int:
    from ..log.export import export, export_all
    from ..log.reader import load

    for log, given in _outputs(args).items():
        run = load(log)
        folder = Path(run.path or ".", "export")
        out = given or (folder / f"{args.table}.{args.format}" if args.table else folder)
        if args.table or (out.suffix and not out.is_dir()):
            export(run, args.table or "scalars", out)
        else:
            export_all(run, out, f".{args.format}")
        print(out)
    return 0


def _text(args: argparse.Namespace) -> list[str] | None:
    """Read before the model is loaded, so that a bad file is refused quickly."""
    from ..text_files import read_examples

    if args.text is None and args.column is not None:
        raise UsageError("--column names a column of a file. Pass the file with --text.")
    return None if args.text is None else read_examples(args.text, args.column)


def _check(args: argparse.Namespace) -> int:
    text = _text(args)
    from ..precision import check

    survey = check(args.model, text=text)
    print(survey)
    return 0 if survey.survives else FOUND_TROUBLE


def _repair(args: argparse.Namespace) -> int:
    from ..precision import repair

    print(
        repair(
            args.model,
            args.new_folder,
            method=args.method,
            text=_text(args),
            headroom=args.headroom,
        )
    )
    return 0


def _demo(args: argparse.Namespace) -> int:
    from .demo import run_demo

    run_demo(args.model, args.log_dir, args.steps)
    return 0


def _positive(kind: type) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise ValueError(text)
        return kind(text)

    return positive_number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gaugeboard",
        description="A training debugger for transformers.",
        epilog="Exit status: 0 all is well, 1 diagnose or check found trouble, 2 could not run.",
    )
    parser.add_argument("--version", action="version", version=f"gaugeboard {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        action: Callable[[argparse.Namespace], int], summary: str, takes: str = "", output: str = ""
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(action.__name__[1:], help=summary, description=summary)
        sub.set_defaults(action=action)
        if takes == "run":
            sub.add_argument("run", metavar="RUN", type=Path, help="a log, or a folder of logs")
        if takes == "model":
            sub.add_argument("model", metavar="MODEL", help="a hub name or a checkpoint's folder")
            sub.add_argument(
                "--text",
                metavar="FILE",
                type=Path,
                help="your examples: lines of text, CSV, JSON Lines or Parquet",
            )
            sub.add_argument(
                "--column", metavar="NAME", help="the column of FILE that holds the text"
            )
        if output:
            sub.add_argument("-o", "--output", metavar="FILE", type=Path, help=output)
        return sub

    def ignoring(sub: argparse.ArgumentParser) -> None:
        sub.add_argument(
            "--ignore",
            metavar="CAUSE",
            action="append",
            default=[],
            help="leave this cause out; repeat it, or list several with commas",
        )

    summary = "run a training script as python would, watch it, and say what went wrong"
    sub = commands.add_parser("run", help=summary, description=summary)
    launcher.add_options(sub)
    ignoring(sub)
    sub = command(
        _plot, "draw the dashboard", "run", "PNG, PDF or SVG (default: RUN/dashboard.png)"
    )
    sub.add_argument(
        "--summary", action="store_true", help="one screen only (default file: RUN/summary.png)"
    )
    sub.add_argument("--watch", action="store_true", help="draw again whenever the log grows")
    sub.add_argument(
        "--interval",
        metavar="SECONDS",
        type=_positive(float),
        default=5.0,
        help="between looks at the log (default: 5)",
    )
    sub = command(_diagnose, "say what went wrong, where, and what to do", "run")
    ignoring(sub)
    sub.add_argument("--json", action="store_true", help="print the findings as a JSON list")
    sub = command(
        _suspects, "list the rows of the data that look wrong", "run", "a .csv or .parquet file"
    )
    sub.add_argument(
        "-n",
        dest="count",
        metavar="N",
        type=_positive(int),
        help="how many rows (default: 20 in the terminal, and all in a file)",
    )
    command(_report, "write one HTML file to share", "run", "default: RUN/report.html")
    sub = command(_serve, "show runs in the browser while they train")
    sub.add_argument("runs", metavar="RUN", type=Path, nargs="+", help="logs, or folders of logs")
    sub.add_argument(
        "--port",
        metavar="N",
        type=int,
        help="0 is any free one (default: the first free from 8760)",
    )
    sub.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to listen on. There is no password (default: %(default)s)",
    )
    sub.add_argument(
        "--allow-host",
        metavar="NAME",
        action="append",
        default=[],
        help="another name under which the page is reached, such as a proxy's",
    )
    sub = command(
        _compare,
        "say which run did better, how their settings differ, and where they part",
        output="PNG, PDF, SVG or HTML (default: compare.png)",
    )
    sub.add_argument("runs", metavar="RUN", type=Path, nargs="+")
    sub.set_defaults(output=Path("compare.png"))
    sub = command(
        _export,
        "write tables as CSV or Parquet",
        "run",
        "a .csv or .parquet file for one table, or a folder for all (default: RUN/export)",
    )
    sub.add_argument(
        "--table", help="scalars (the default), examples, events, facts or a per-layer metric"
    )
    sub.add_argument(
        "--format", choices=["csv", "parquet"], default="csv", help="where -o does not tell"
    )
    command(_check, "say whether a model will survive fp16", "model")
    sub = command(_repair, "save a copy of a T5 that survives fp16", "model")
    sub.add_argument("new_folder", metavar="NEW_FOLDER", type=Path)
    sub.add_argument(
        "--method",
        choices=["rescale", "feed-forward"],
        default="rescale",
        help="rescale keeps the outputs (default); feed-forward changes the fewest weights",
    )
    sub.add_argument(
        "--headroom",
        metavar="BITS",
        type=_positive(float),
        help="to leave (default: 2 for rescale, 1 for feed-forward)",
    )
    sub = command(_demo, "watch a real T5 overflow, diagnose it, repair it and train on")
    sub.add_argument("--model", default="google/flan-t5-small", help="default: %(default)s")
    sub.add_argument(
        "--steps", type=_positive(int), default=40, help="after the repair (default: %(default)s)"
    )
    sub.add_argument("--log-dir", type=Path, help="default: a new folder under runs/")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        if words[:1] != ["run"]:
            return _act(_parser().parse_args(words))
        options, script = launcher.split(words[1:])
        return launcher.run(_parser().parse_args(["run", *options]), options, script)
    except (GaugeboardError, OSError) as error:
        print(f"gaugeboard: {printable(' '.join(str(error).split()))}", file=sys.stderr)
        return COULD_NOT_RUN


def _act(args: argparse.Namespace) -> int:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # a Windows pipe cannot encode √
    with warnings.catch_warnings():
        usual = warnings.showwarning
        warnings.showwarning = lambda message, category, *place: (  # type: ignore[assignment]
            print(f"gaugeboard: {message}", file=sys.stderr)
            if category is GaugeboardWarning
            else usual(message, category, *place)
        )
        warnings.filterwarnings("ignore", "Glyph .* missing")
        try:
            return args.action(args)
        except KeyboardInterrupt:
            return INTERRUPTED
