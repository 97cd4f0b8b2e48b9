"""Measurements for the docs. `rows` has a value for each column under each title."""


def table(columns, rows):
    lines = [f"| | {' | '.join(columns)} |", "|---|" + "--:|" * len(columns)]
    lines += (f"| {title} | {' | '.join(map(str, values))} |" for title, values in rows.items())
    return "\n".join(lines)


def draw(columns, rows, colours, path):
    from matplotlib import pyplot  # only the targets that draw install it

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}
    size = (6.5, len(rows) * (len(columns) + 1) / 4)
    figure, panels = pyplot.subplots(len(rows), figsize=size, layout="constrained")
    for panel, (title, values) in zip(panels, rows.items(), strict=True):
        panel.bar_label(panel.barh(columns, values, color=colours), padding=3)
        panel.set_title(title, loc="left", fontweight="bold", fontsize=9)
        panel.set(xticks=[], frame_on=False, xlim=(0, 1.12 * max(values)))
        panel.set(ylim=(len(columns) - 0.5, -0.5))
        panel.tick_params(left=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
