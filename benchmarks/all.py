"""Run the benchmarks, each in a process of its own, and end with one table in Markdown.

    python benchmarks/all.py [--size small|usual|large] [--whole-peers] [NAME…]

Rows go to a JSON lines file as they come; `--table FILE` prints the table of such a file.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import time
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import histogauge
from harness import CORES, SKIPPED

HERE = Path(__file__).parent
NO_WORK = {"Estimate", "InputError", "NotComputableError"}
# For the scripts that take their size from options, and not from `harness.sized`.
# None leaves a script out at a size for which its fixed costs are too long.
OPTIONS = {
    "fewshot": {
        "small": "--shots 5 --episodes 100",
        "usual": "--shots 5 --episodes 1000",
        "large": "--shots 5 --episodes 10000",
    },
    "finetune": {
        "small": "--model vit_tiny_patch16_224 --batch 4 --rounds 1 --probe-epochs 1",
        "usual": "--probe-epochs 10",
        "large": "--batch 64 --batches 5 --rounds 1 --probe-epochs 0",
    },
    "memory": {"large": None},  # Its usual size is ten times a cohort's already.
    "scale": {"small": None, "usual": "100000", "large": "1000000"},
}
_IMPORT = re.compile(r"^\s*(?:from|import) (\w+)", re.MULTILINE)
HEADER = (
    "Work",
    "Ours",
    "Time",
    "Peer",
    "Its time",
    "Ratio",
    "Limit",
    "Its time",
    "Reached",
    "Note",
)


def scripts():
    """Every file here that uses the harness, apart from those that only serve the others."""
    sources = {file.stem: file.read_text(encoding="utf-8") for file in sorted(HERE.glob("*.py"))}
    imports = {name: _IMPORT.findall(text) for name, text in sources.items()}
    serving = {each for found in imports.values() for each in found}
    return [
        name
        for name, text in sources.items()
        if "harness" in imports[name] and name != Path(__file__).stem
        if "__main__" in text or name not in serving
    ]


def run(names, size, whole_peers, file):
    def record(**entry):
        with file.open("a", encoding="utf-8") as stream:
            print(json.dumps(entry), file=stream)

    settings = {"SIZE": size, "WHOLE_PEERS": "1" * whole_peers, "RECORD": str(file.resolve())}
    variables = {f"HISTOGAUGE_BENCHMARK_{name}": value for name, value in settings.items()}
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("")
    record(
        about=f"Size {size}, on {CORES} {platform.machine()} cores, with Python "
        f"{platform.python_version()} and torch {version('torch')}."
    )
    for name in names:
        if (options := OPTIONS.get(name, {}).get(size, "")) is None:
            record(script=name, skipped=f"it has no {size} size")
            continue
        print(f"\n===== {name}", flush=True)
        start = time.perf_counter()
        status = subprocess.call(
            [sys.executable, HERE / f"{name}.py", *options.split()],
            env=os.environ | variables | {"HISTOGAUGE_QUIET": "1"},
        )
        record(script=name, status=status, took=time.perf_counter() - start)


def duration(seconds):
    if seconds < 0.1:
        return f"{1000 * seconds:.2g} ms" if seconds < 0.0995 else "0.10 s"
    return f"{seconds:,.{2 if seconds < 10 else 1 if seconds < 100 else 0}f} s"


def cells(row, above):
    """What a row shares with the one above is left blank."""
    seconds, peer, limit = row["seconds"], row["peer"], row["limit"]

    def beside(key):
        same = not row[key] or (row["work"], row[key]) == (above.get("work"), above.get(key))
        return ("", "") if same else (row[key][0], duration(row[key][1]))

    return (
        "" if row["work"] == above.get("work") else row["work"],
        row["ours"],
        duration(seconds),
        *beside("peer"),
        f"{peer[1] / seconds:,.{1 if peer[1] > seconds else 2}f}×" if peer else "",
        *beside("limit"),
        f"{limit[1] / seconds:.0%}" if limit else "",
        row["remark"],
    )


def commands_of(group):
    for name, each in group.commands.items():
        inner = commands_of(each) if hasattr(each, "commands") else [""]
        yield from (f"{name} {rest}".strip() for rest in inner)


def untimed(entries):
    """The commands and public functions that no benchmark called. A command stands for its own."""
    from typer.main import get_command

    from histogauge.cli.main import app

    lines = {each["command"] for each in entries if "command" in each}
    ran = lines | {line.split()[0] for line in lines}
    used = {each.get("function") for each in entries} | {re.sub("[- ]", "_", each) for each in ran}
    return [
        *(f"histogauge {name}" for name in commands_of(get_command(app)) if name not in ran),
        *(f"{name}()" for name in histogauge.__all__ if name not in used | NO_WORK),
    ]


def table(entries):
    rows = [each for each in entries if "work" in each]
    ended = [each for each in entries if "status" in each]
    lines = [HEADER, ["---"] * len(HEADER), *map(cells, rows, [{}, *rows])]
    yield f"{entries[0]['about']} Ratio is the peer's time over ours; Reached is the limit's.\n"
    yield from (f"| {' | '.join(line)} |" for line in lines)
    took = ", ".join(f"{each['script']} {each['took']:.0f}" for each in ended)
    yield f"\nTook {sum(each['took'] for each in ended) / 60:.1f} minutes. In seconds: {took}."
    yield from (
        f"Skipped {each['script']}: {each['skipped']}." for each in entries if "skipped" in each
    )
    yield from (f"FAILED: {name}." for name in failed(entries))
    yield f"Not timed in this run: {', '.join(untimed(entries)) or 'nothing'}."


def failed(entries):
    return [each["script"] for each in entries if each.get("status") not in (None, 0, SKIPPED)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(scripts())}")
    parser.add_argument("--size", choices=("small", "usual", "large"), default="usual")
    parser.add_argument("--whole-peers", action="store_true", help="scale no peer's time; slow")
    parser.add_argument("--out", type=Path, help="by default a new file in build/benchmarks")
    parser.add_argument("--table", type=Path, metavar="FILE", help="run nothing")
    given = parser.parse_args()
    if unknown := set(given.names) - set(scripts()):
        parser.error(
            f"there is no {', '.join(sorted(unknown))}; choose from {', '.join(scripts())}"
        )
    fresh = HERE.parent / f"build/benchmarks/{given.size}-{datetime.now():%Y%m%d-%H%M%S}.jsonl"
    file = given.table or given.out or fresh
    if not given.table:
        run(given.names or scripts(), given.size, given.whole_peers, file)
    entries = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
    print("", *table(entries), f"The rows are in {file}.", sep="\n")
    sys.exit(bool(failed(entries)))


if __name__ == "__main__":
    main()
