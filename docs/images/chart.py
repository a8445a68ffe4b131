"""Draws speed-ups.svg from the tables of docs/benchmarks.md: `python -m docs.images.chart`."""

import math
import re
import statistics
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks.md"
CHART = Path(__file__).with_name("speed-ups.svg")

WIDTH, LEFT, RIGHT, TOP, ROW = 440, 132, 44, 34, 17
STYLE = (
    "text{font:12px system-ui,sans-serif;fill:#1c2128}"
    ".title{font-size:14px;font-weight:600}.group{font-size:11.5px;fill:#57606a}"
)


def speed_ups(page: str, heading: str) -> dict[str, float]:
    """The column "Speed-up" of the first table under a heading, by each row's first word."""
    section = page.split(f"\n## {heading}\n")[1]
    for table in re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE):
        header, _, *rows = ([c.strip() for c in line.split("|")] for line in table.splitlines())
        if "Speed-up" in header:
            column = header.index("Speed-up")
            return {re.findall(r"\w+", row[1])[0]: float(row[column].strip("*x")) for row in rows}
    raise ValueError(f"there is no table of speed-ups under {heading!r}")


def groups(page: str) -> dict[str, dict[str, float]]:
    training = speed_ups(page, "Training steps")
    scientific = speed_ups(page, "Scientific programs")
    inference = speed_ups(page, "Pretrained models")
    language = speed_ups(page, "Language models and their parts")
    return {
        "Training, over the best of PyTorch, torch.compile, JAX and PyTensor": training,
        f"{len(scientific)} scientific programs, over JAX": {
            "geometric mean": statistics.geometric_mean(scientific.values())
        },
        "Inference, over the best of onnxruntime and OpenVINO": {
            "ResNet-18": inference["resnet18"],
            "MiniLM": inference["minilm"],
        },
        "Text generation, over llama.cpp": {"SmolLM2, float32": language["smollm2_float32"]},
    }


def chart() -> str:
    drawn = groups(BENCHMARKS.read_text("utf-8"))
    longest = max(value for bars in drawn.values() for value in bars.values())
    unit = (WIDTH - LEFT - RIGHT) / math.ceil(longest)
    marks, y = [], TOP
    for caption, bars in drawn.items():
        y += ROW
        marks.append(f'<text class="group" x="12" y="{y - 5}">{caption}</text>')
        top = y
        for name, value in bars.items():
            end = LEFT + max(value, 1) * unit
            marks += [
                f'<text x="{LEFT - 8}" y="{y + 11}" text-anchor="end">{name}</text>',
                f'<rect x="{LEFT}" y="{y}" width="{value * unit:.1f}" height="13" fill="#54a0f0"/>',
                f'<text x="{end + 5:.1f}" y="{y + 11}">{value:.1f}&#215;</text>',
            ]
            y += ROW
        marks.append(f'<path d="M{LEFT + unit:.1f} {top - 2}V{y - 2}" stroke="#1c2128"/>')
        y += 2
    height = y + 6
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}">',
        f"<style>{STYLE}</style>",
        f'<rect width="{WIDTH}" height="{height}" fill="#fff" stroke="#d0d7de"/>',
        '<text class="title" x="12" y="23">Speed-up on two CPU cores (the line is a tie)</text>',
        *marks,
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    CHART.write_text(chart(), "utf-8")
