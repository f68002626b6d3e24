"""A contrast, as a hidden confounder grows stronger."""

import textwrap
from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from meanprocess._types import Array
from meanprocess.plots._effect import BLUE, ORANGE, new_axes
from meanprocess.plots._text import literal


def draw_sensitivity(
    strengths: Array,
    lines: Mapping[str, Array],
    half_width: float,
    direct_effect: float | None,
    yardstick: tuple[str, float] | None,
    title: str,
    axes: Axes | None = None,
) -> Axes:
    """`lines` holds the corrected contrast at each of `strengths`, by what the confounder joins."""
    axes = axes or new_axes()
    for (between, line), colour in zip(lines.items(), (BLUE, ORANGE), strict=False):
        axes.plot(strengths, line, color=colour, linewidth=2, label=literal(f"a confounder of {between}"))
        axes.fill_between(strengths, line - half_width, line + half_width, color=colour, alpha=0.15, linewidth=0)
    axes.axhline(0, color="0.2", linewidth=1)
    if yardstick and yardstick[1] < strengths[-1]:
        axes.axvline(yardstick[1], color="0.4", linestyle=":", label=literal(f"as strong as {yardstick[0]}"))
    estimate = next(iter(lines.values()))[0]
    low, high = sorted([estimate, -0.5 * estimate])
    margin = 1.3 * half_width + 0.05 * abs(estimate)
    axes.set(xlim=(0, strengths[-1]), ylim=(low - margin, high + margin), title=literal(textwrap.fill(title, 70)))
    axes.set(xlabel="share of the remaining variance that the confounder explains in both", ylabel="corrected contrast")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    direct = None if direct_effect is None else f"Also overturned by a direct effect of {direct_effect:+.3g}"
    axes.legend(frameon=False, fontsize="small", title=direct, title_fontsize="small", alignment="left")
    return axes
