"""Figures of causal effects: dose-response curves, effects along a covariate, overlap and sensitivity."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from meanprocess._types import Array, Mask
from meanprocess.plots._text import literal

SIZE = (7.5, 5.5)
BLUE, ORANGE = "#1f5fa8", "#c8570f"
_COLOURS = (BLUE, ORANGE, "#2e8b57", "#8e44ad", "#7f7f7f", "#b8860b")
_MOST_BALANCES = 15


@dataclass(frozen=True, eq=False)
class CurvePicture:
    """`seen` holds the first study's doses, and `supported` the share of mediators that the second covers, by dose.

    With `labels`, the doses are their positions. `band` has shape (2, n_doses).
    """

    doses: Array
    labels: list[str] | None
    mean: Array
    band: Array | None
    level: float
    seen: Array
    supported: Array | None
    warnings: Mapping[str, Mask]
    alternatives: Mapping[str, Array]
    title: str
    treatment: str
    outcome: str


def new_axes() -> Axes:
    """Through pyplot, so that a notebook or `plt.show()` displays it."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=SIZE, layout="constrained").add_subplot()


def _wrapped(title: str) -> str:
    return literal(textwrap.fill(title, 70))


def draw_curve(picture: CurvePicture, axes: Axes | None = None) -> Axes:
    """The curve, above a strip that shows where each study has data."""
    axes = axes or new_axes()
    doses, mean, interval = picture.doses, picture.mean, f"{100 * picture.level:.4g}% interval"
    axes.plot(doses, mean, "o" if picture.labels else "-", color=BLUE, linewidth=2, label="estimate")
    if picture.band is not None and picture.labels:
        axes.vlines(doses, *picture.band, color=BLUE, alpha=0.35, linewidth=6, label=interval)
    elif picture.band is not None:
        axes.fill_between(doses, *picture.band, color=BLUE, alpha=0.2, linewidth=0, label=interval)
    for index, (name, values) in enumerate(picture.alternatives.items()):
        axes.plot(doses, values, "x" if picture.labels else "--", color=f"C{2 + index % 8}", linewidth=1, label=name)
    for (name, marked), colour in zip(picture.warnings.items(), (ORANGE, _COLOURS[3]), strict=False):
        if marked.any():
            style = "o" if picture.labels else ".-"
            axes.plot(doses, np.where(marked, mean, np.nan), style, color=colour, linewidth=2, label=name)
    axes.set_title(_wrapped(picture.title))
    axes.set_ylabel(literal(f"mean {picture.outcome} if all were given this"))
    axes.tick_params(labelbottom=False)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.legend(frameon=False, fontsize="small")
    _draw_data(picture, _strip_below(axes))
    return axes


def _strip_below(axes: Axes) -> Axes:
    if (slot := axes.get_subplotspec()) is None:
        return axes.inset_axes((0, -0.35, 1, 0.3), sharex=axes)
    rows = slot.subgridspec(2, 1, height_ratios=[10, 3])
    axes.set_subplotspec(rows[0])
    return axes.figure.add_subplot(rows[1], sharex=axes)


def _draw_data(picture: CurvePicture, strip: Axes) -> None:
    if picture.labels:
        counts = np.array([np.sum(picture.seen == position) for position in picture.doses])
        centres, widths = picture.doses, np.full(counts.size, 0.3)
        slant = 30 if sum(map(len, picture.labels)) > 60 else 0
        strip.set_xticks(centres, [literal(label) for label in picture.labels], rotation=slant)
        strip.set_xlim(-0.6, counts.size - 0.4)
    else:
        counts, edges = np.histogram(picture.seen, bins=30)
        centres, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    rows = f"rows of the {'' if picture.supported is None else 'first '}study (100% is {counts.max():,})"
    strip.bar(centres, counts / counts.max(), widths, color="0.78", label=rows)
    if picture.supported is not None:
        style = "o" if picture.labels else "-"
        strip.plot(picture.doses, picture.supported, style, color=ORANGE, label="mediator inside the second study")
    strip.set(xlabel=literal(picture.treatment), ylim=(0, 1.55), yticks=[0, 0.5, 1])
    strip.yaxis.set_major_formatter(PercentFormatter(1))
    strip.legend(frameon=False, fontsize="small", ncols=2, loc="upper center", borderaxespad=0.1)


class Line(NamedTuple):
    """`band` has shape (2, n)."""

    places: Array
    mean: Array
    band: Array | None


def draw_curves(lines: Mapping[str, Line], title: str, treatment: str, outcome: str, axes: Axes | None = None) -> Axes:
    axes = axes or new_axes()
    for index, (name, line) in enumerate(lines.items()):
        colour = _COLOURS[index % len(_COLOURS)]
        axes.plot(line.places, line.mean, "-" if line.places.size > 5 else "o-", color=colour, label=literal(name))
        if line.band is not None:
            axes.fill_between(line.places, *line.band, color=colour, alpha=0.2, linewidth=0)
    axes.set(title=_wrapped(title), xlabel=literal(treatment), ylabel=literal(f"mean {outcome} if all were given this"))
    axes.legend(frameon=False, fontsize="small")
    return axes


@dataclass(frozen=True, eq=False)
class EffectsPicture:
    """Rows at `places` along the covariate have `effects`, and bands of rows have `means`."""

    places: Array
    effects: Array
    unsupported: Mask
    means: Line
    labels: list[str] | None
    level: float
    ratio: bool
    title: str
    covariate: str


def draw_effects(picture: EffectsPicture, axes: Axes | None = None) -> Axes:
    axes, means = axes or new_axes(), picture.means
    axes.axhline(float(picture.ratio), color="0.2", linewidth=1)
    for rows, colour, name in ((~picture.unsupported, "0.6", "each row"), (picture.unsupported, ORANGE, "unsupported")):
        if rows.any():
            axes.scatter(picture.places[rows], picture.effects[rows], 7, colour, alpha=0.4, linewidths=0, label=name)
    name = f"mean effect, with its {100 * picture.level:.4g}% interval"
    axes.plot(means.places, means.mean, "o" if picture.labels else "o-", color=BLUE, linewidth=2, label=name)
    if means.band is not None:
        axes.vlines(means.places, *means.band, color=BLUE, alpha=0.5, linewidth=4)
    if picture.labels:
        slant = 30 if sum(map(len, picture.labels)) > 60 else 0
        axes.set_xticks(means.places, [literal(label) for label in picture.labels], rotation=slant)
    axes.set(title=_wrapped(picture.title), xlabel=literal(picture.covariate))
    axes.set(ylabel="ratio" if picture.ratio else "difference", yscale="log" if picture.ratio else "linear")
    if picture.ratio:
        decades = np.ptp(np.log10(axes.get_ylim()))
        axes.yaxis.set_major_locator(_round_ticks() if decades < 1 else LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.legend(frameon=False, fontsize="small", markerscale=1.3)
    return axes


@dataclass(frozen=True, eq=False)
class OverlapPicture:
    """Each arm's `propensities` `of` one arm, and each covariate's imbalance `before` and `after` weighting."""

    propensities: Mapping[str, Array]
    of: str
    covariates: list[str]
    before: Array
    after: Array


def draw_overlap(picture: OverlapPicture, axes: Axes | None = None) -> Axes:
    """The propensities by arm, and beside them the balance of the worst covariates."""
    axes = axes or new_axes()
    for index, (name, values) in enumerate(picture.propensities.items()):
        counts, edges = np.histogram(values, bins=25, range=(0, 1))
        colour, label = _COLOURS[index % len(_COLOURS)], literal(f"{name} ({values.size:,} rows)")
        axes.stairs(counts / values.size, edges, color=colour, fill=True, alpha=0.2)
        axes.stairs(counts / values.size, edges, color=colour, linewidth=1.5, label=label)
    axes.set(title="Overlap", xlabel=literal(f"propensity of {picture.of}"), ylabel="share of the arm", xlim=(0, 1))
    axes.set_ylim(top=1.2 * axes.get_ylim()[1])
    axes.yaxis.set_major_locator(_round_ticks())
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(frameon=False, fontsize="small")

    side, worst = _panel_beside(axes), np.argsort(picture.before, kind="stable")[-_MOST_BALANCES:]
    places = np.arange(worst.size)
    side.axvline(0.1, color="0.6", linestyle=":")
    side.plot(picture.before[worst], places, "o", color="0.4", markerfacecolor="none", label="as seen")
    side.plot(picture.after[worst], places, "o", color=BLUE, markersize=4, label="weighted")
    side.set_yticks(places, [literal(picture.covariates[index][:20]) for index in worst], fontsize="small")
    side.set(title="Balance", xlabel="sd from the study's mean", xlim=(0, None), ylim=(-0.7, worst.size - 0.3))
    side.legend(frameon=False, fontsize="small", loc="lower right")
    return axes


def _panel_beside(axes: Axes) -> Axes:
    if (slot := axes.get_subplotspec()) is None:
        return axes.inset_axes((1.25, 0, 0.6, 1))
    columns = slot.subgridspec(1, 2, width_ratios=[5, 3])
    axes.set_subplotspec(columns[0])
    return axes.figure.add_subplot(columns[1])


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
    axes.set(xlim=(0, strengths[-1]), ylim=(low - margin, high + margin), title=_wrapped(title))
    axes.set(xlabel="share of the remaining variance that the confounder explains in both", ylabel="corrected contrast")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    direct = None if direct_effect is None else f"Also overturned by a direct effect of {direct_effect:+.3g}"
    axes.legend(frameon=False, fontsize="small", title=direct, title_fontsize="small", alignment="left")
    return axes


def _round_ticks() -> MaxNLocator:
    return MaxNLocator(8, steps=[1, 2, 5, 10])
