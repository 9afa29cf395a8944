"""Draws docs/speed.svg from the tables of docs/performance.md, or prints it if given --print."""

import sys
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
ROWS = {
    "VGG-16": "VGG-16",
    "ResNet-50": "ResNet-50",
    "MobileNetV2": "MobileNetV2",
    "ResNet-50, batch 8": "ResNet-50, training",
    "MobileNetV2, batch 8": "MobileNetV2, training",
}
LAYOUTS = {"NHWC": (1, "#1f6fb4"), "NCHW": (3, "#d9822b")}  # the column, and the colour
LEFT, TOP, UNIT, BAR, ROW = 160, 56, 110, 14, 40


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" fill="{colour}"/>'


def chart(page: str) -> str:
    table = [[cell.strip() for cell in line.split("|")[1:]] for line in page.splitlines() if line.startswith("|")]
    width, bottom = 640, TOP + ROW * len(ROWS)
    parts = [box(0, 0, width, bottom + 24, "white"), text(LEFT, 20, "Speed of all convolutions, over oneDNN's")]
    for place, (layout, (column, colour)) in enumerate(LAYOUTS.items()):
        parts += [box(LEFT + 80 * place, 31, 12, 12, colour), text(LEFT + 80 * place + 17, 42, layout)]
        for number, name in enumerate(ROWS):
            ratio = float(next(cells for cells in table if cells[0] == name)[column])
            y = TOP + ROW * number + (BAR + 2) * place
            parts += [box(LEFT, y, ratio * UNIT, BAR, colour), text(LEFT + ratio * UNIT + 6, y + 12, f"{ratio:.2f}")]
    parts += [text(LEFT - 10, TOP + ROW * number + 20, label, "end") for number, label in enumerate(ROWS.values())]
    parts += [box(LEFT + UNIT, TOP - 4, 1, bottom - TOP, "black"), text(LEFT + UNIT, bottom + 12, "oneDNN", "middle")]
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 24}" font-family="sans-serif"'
    return "\n".join([opening + ' font-size="13">', *parts, "</svg>\n"])


if __name__ == "__main__":
    drawing = chart((DOCS / "performance.md").read_text(encoding="utf-8"))
    if "--print" in sys.argv:
        print(drawing, end="")
    else:
        (DOCS / "speed.svg").write_text(drawing, encoding="utf-8")
