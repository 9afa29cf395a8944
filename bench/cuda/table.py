"""Prints the table of a GPU race: `table.py RACE.jsonl`. Each figure is cuDNN's time over convjit's."""

import json
import re
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

Row = dict[str, Any]
TYPES = ("f32", "TF32", "f16")


def is_depthwise(row: Row) -> bool:
    return re.match(r"conv input=\d+x(\d+)x.* groups=\1\b", row["problem"]) is not None


def total(rows: list[Row]) -> float:
    ours, theirs = (sum(row["count"] * row[time] for row in rows) for time in ("seconds", "cudnn_seconds"))
    return float(theirs / ours)


def cell(rows: list[Row]) -> str:
    if not rows:
        return ""
    ratios = [row["cudnn_seconds"] / row["seconds"] for row in rows]
    return f"{total(rows):.2f}, {statistics.geometric_mean(ratios):.2f}, {min(ratios):.2f}"


def table(rows: list[Row]) -> str:
    lines: defaultdict[tuple[str, str, str], defaultdict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if "cudnn_seconds" in row and "error" not in row:
            name, layout, batch, kind = row["group"].rsplit(" ", 3)
            for label in [name, f"{name}, depthwise"][: 1 + is_depthwise(row)]:
                lines[label, batch, layout][kind].append(row)
    cells = [["layers", "batch", "layout", *TYPES], ["---"] * (3 + len(TYPES))]
    cells += [[*key, *(cell(kinds[kind]) for kind in TYPES)] for key, kinds in sorted(lines.items())]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


if __name__ == "__main__":
    print("Speed over cuDNN's: of the total, as a geometric mean, and of the worst pass.\n")
    print(table([json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]))
