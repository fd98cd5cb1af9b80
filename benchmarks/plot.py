from statistics import median

import matplotlib.pyplot as plt

#: A title, the column, and the tables that the rows come from.
PANELS = [
    ("Timers a second", "/s", ["Timers", "Other timers"]),
    ("Tasks a second", "/s", ["Tasks"]),
    ("Five-step workflows a second", "/s", ["Workflows", "Workflows on Temporal"]),
    ("Lateness of a timer at p99, ms (less is better)", "p99 ms", ["Lateness"]),
]
LEFT_OUT = ("1.1.0", "processes", "no queue", "batch", "sharing")


def plot(tables, path):
    """Bars are medians, and whiskers run from the least round to the most."""
    figure, panels = plt.subplots(2, 2, figsize=(11, 5), layout="constrained")
    for panel, (title, column, sources) in zip(panels.flat, PANELS, strict=True):
        rows = {name: row for each in sources for name, row in tables.get(each, {}).items()}
        for name in sorted(rows, key=lambda name: not name.startswith("ours")):
            if any(text in name for text in LEFT_OUT):
                continue
            figures = rows[name][column]
            middle = median(figures)
            spread = [[middle - min(figures)], [max(figures) - middle]]
            colour = "#0c6e4b" if name.startswith("ours") else "#b8bec4"
            label = name.replace("ours", "statichart_timers").replace(", ", ",\n")
            bar = panel.barh(label, middle, xerr=spread, color=colour, ecolor="#444")
            panel.bar_label(bar, [f"{middle:,.0f}"], padding=4)
        panel.set(title=title)
        panel.margins(x=0.15)
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
