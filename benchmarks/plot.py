from statistics import median

import matplotlib.pyplot as plt

OURS = ("statichart_timers", "a ", "ordinary handlers")
PANELS = [
    ("Drain", "rate", "Drain, jobs a second", "linear"),
    ("Batches", "rate", "Drain with batches, jobs a second", "linear"),
    ("Calls", "schedule", "schedule, calls a second", "linear"),
    ("Lateness", "p99 ms", "Lateness at p99, ms (less is better)", "log"),
]


def plot(results, path):
    """Bars are medians, and whiskers run from the least round to the most."""
    figure, panels = plt.subplots(2, 2, figsize=(13, 6), layout="constrained")
    for panel, (section, column, title, scale) in zip(panels.flat, PANELS, strict=True):
        for name, columns in results[section].items():
            figures = columns[column]
            middle = median(figures)
            spread = [[middle - min(figures)], [max(figures) - middle]]
            colour = "#0c6e4b" if name.startswith(OURS) else "#b8bec4"
            bar = panel.barh(name, middle, xerr=spread, color=colour, ecolor="#444")
            panel.bar_label(bar, [f"{middle:,.0f}"], padding=4)
        panel.set(title=title, xscale=scale)
        panel.margins(x=0.15)
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
