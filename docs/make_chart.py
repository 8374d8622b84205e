"""Draws the README's chart from the first table of timings in performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent

section = (DOCS / "performance.md").read_text().split("\n## ")[1]
names, *columns, ratios = zip(
    *re.findall(r"\n\| (\S+) \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|", section), strict=True
)
figure, plot = plt.subplots(figsize=(8, 4.2), layout="constrained")
for shift, label, colour, seconds in zip(
    (-0.2, 0.2), ("Kaldi", "kaldi_dbn"), ("silver", "C0"), columns, strict=True
):
    bars = plot.barh(
        [row + shift for row in range(len(names))], [*map(float, seconds)], 0.4, label=label, color=colour
    )
plot.bar_label(bars, [f"{ratio[:-1]}x" for ratio in ratios], padding=3)
plot.set(
    yticks=range(len(names)), yticklabels=names, xlabel="Seconds on an H200; synthetic data of TIMIT's size"
)
plot.invert_yaxis()
plot.spines[["top", "right"]].set_visible(False)
plot.legend(frameon=False)
figure.savefig(DOCS / "speed.png", dpi=90)
