"""Charts as inline SVG. Labels are escaped, and text inherits the page's colour and font.

No style sheet or script is needed, so the output works under a strict Content-Security-Policy.
Horizontal positions are percentages: a chart fills any width and its text keeps its size.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from markupsafe import Markup

PALETTE = ("#2a6fbb", "#d0602a", "#2f8f6b", "#9061b8", "#b8901f", "#c2487a", "#4a9fb0", "#7a7f87")

ValueFormatter = Callable[[float], str]
Interval = tuple[float, float]

_DEFAULT_FORMATTER: ValueFormatter = "{:,.4g}".format
_BAR_ROW_HEIGHT, _AXIS_HEIGHT, _LEGEND_ROW_HEIGHT = 40, 24, 20
_MAX_X_LABELS = 5


class Bar(NamedTuple):
    """One bar, with an optional confidence interval."""

    label: str
    value: float
    interval: Interval | None = None
    colour_index: int = 0
    """An index into `PALETTE`."""


class Line(NamedTuple):
    """One series, with an optional confidence band."""

    label: str
    values: Sequence[float | None]
    """One for each label of the x axis. None leaves a gap."""
    band: Sequence[Interval | None] = ()
    colour_index: int | None = None
    """An index into `PALETTE`; by default, the line's index."""


def render_bar_chart(
    title: str,
    bars: Sequence[Bar],
    format_value: ValueFormatter = _DEFAULT_FORMATTER,
    baseline: float = 0.0,
) -> Markup:
    """Return an SVG of horizontal bars from `baseline`, each with its value and interval."""
    bars = [bar for bar in bars if math.isfinite(bar.value)]
    scale = _Scale([baseline, *(end for bar in bars for end in (bar.value, *(bar.interval or ())))])
    bottom = len(bars) * _BAR_ROW_HEIGHT

    def get_x(value: float) -> str:
        return f"{100 * scale.normalize(value):.2f}%"

    elements = []
    for tick in scale.ticks:
        anchor = {scale.low: "start", scale.high: "end"}.get(tick, "middle")
        elements.append(
            _render_text(format_value(tick), get_x(tick), bottom + 16, anchor, muted=True)
        )
    for row, bar in enumerate(bars):
        top, (left, right) = row * _BAR_ROW_HEIGHT, sorted((baseline, bar.value))
        width = f"{100 * (scale.normalize(right) - scale.normalize(left)):.2f}%"
        elements += [
            _render_text(bar.label, 0, top + 15),
            _render_text(format_value(bar.value), "100%", top + 15, "end"),
            _render_tag("rect", y=top + 21, width="100%", height=12, rx=2, fill_opacity=0.06),
            _render_tag(
                "rect",
                x=get_x(left),
                y=top + 21,
                width=width,
                height=12,
                fill=_get_colour(bar.colour_index),
            ),
            _render_line(get_x(baseline), top + 19, get_x(baseline), top + 35, 0.5),
        ]
        if bar.interval and all(map(math.isfinite, bar.interval)):
            low, high = map(get_x, bar.interval)
            elements += [
                _render_line(low, top + 27, high, top + 27, 0.9),
                *(_render_line(end, top + 23, end, top + 31, 0.9) for end in (low, high)),
            ]
    return _render_svg(title, bottom + _AXIS_HEIGHT, elements)


def render_line_chart(
    title: str,
    labels: Sequence[str],
    lines: Sequence[Line],
    format_value: ValueFormatter = _DEFAULT_FORMATTER,
    baseline: float | None = 0.0,
    height: int = 170,
) -> Markup:
    """Return an SVG of `lines` over evenly spaced `labels`.

    The y axis includes `baseline`, unless that is None.
    """
    scale = _Scale(
        [baseline]
        + [value for line in lines for value in line.values]
        + [end for line in lines for interval in line.band for end in interval or ()]
    )
    top = 18 + (_LEGEND_ROW_HEIGHT * math.ceil(len(lines) / 2) if len(lines) > 1 else 0)
    last_index = len(labels) - 1

    def get_x(index: int) -> float:
        return round(12 + 86 * (index / last_index if last_index else 0.5), 2)

    def get_y(value: float) -> float:
        return round(top + height * (1 - scale.normalize(value)), 1)

    elements, shapes = [], []
    for tick in scale.ticks:
        elements += [
            _render_line(0, get_y(tick), "100%", get_y(tick), 0.5 if tick == baseline else 0.12),
            _render_text(format_value(tick), 0, get_y(tick) - 4, muted=True),
        ]
    for index in range(last_index, -1, -max(1, math.ceil(len(labels) / _MAX_X_LABELS))):
        anchor = "end" if index == last_index > 0 else "middle"
        elements.append(
            _render_text(labels[index], f"{get_x(index)}%", top + height + 17, anchor, muted=True)
        )
    for line_index, line in enumerate(lines):
        colour = _get_colour(line_index if line.colour_index is None else line.colour_index)
        for run in _find_finite_runs(
            [interval and interval[1] - interval[0] for interval in line.band]
        ):
            intervals = [(get_x(index), line.band[index] or (0, 0)) for index in run]
            outline = [(point_x, get_y(low)) for point_x, (low, _) in intervals]
            outline += [(point_x, get_y(high)) for point_x, (_, high) in reversed(intervals)]
            shapes.append(_render_shape("polygon", outline, colour, fill=colour, opacity=0.18))
        for run in _find_finite_runs(line.values):
            values = {index: line.values[index] or 0 for index in run}
            points = [(get_x(index), get_y(value)) for index, value in values.items()]
            shapes.append(_render_shape("polyline", points, colour, fill="none"))
            for index, value in values.items():
                tooltip = _render_tag(
                    "title", f"{line.label}, {labels[index]}: {format_value(value)}"
                )
                elements.append(
                    _render_tag(
                        "circle",
                        tooltip,
                        cx=f"{get_x(index)}%",
                        cy=get_y(value),
                        r=2.5,
                        fill=colour,
                    )
                )
        if len(lines) > 1:
            swatch = _render_tag("rect", y=2, width=10, height=10, rx=2, fill=colour)
            legend_entry = swatch + _render_text(line.label, 15, 12)
            elements.append(
                _render_tag(
                    "svg",
                    legend_entry,
                    x=f"{line_index % 2 * 50}%",
                    y=line_index // 2 * _LEGEND_ROW_HEIGHT,
                )
            )
    total_height = top + height + _AXIS_HEIGHT
    # `points` cannot be percentages, so the shapes are in a stretched viewBox of width 100.
    view_box = {"viewBox": f"0 0 100 {total_height}", "preserveAspectRatio": "none"}
    return _render_svg(
        title, total_height, [_render_tag("svg", Markup().join(shapes), **view_box), *elements]
    )


class _Scale:
    """A linear axis with round-number ticks that covers all finite `values`."""

    def __init__(self, values: Iterable[float | None]) -> None:
        finite_values = [
            value for value in values if value is not None and math.isfinite(value)
        ] or [0]
        low, high = min(finite_values), max(finite_values)
        high = high if high > low else low + (abs(low) or 4)
        raw_step = (high - low) / 4
        magnitude = 10.0 ** math.floor(math.log10(raw_step))
        step = next(
            magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= raw_step * 0.999
        )
        steps = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
        self.ticks = [float(f"{count * step:.12g}") for count in steps]
        self.low, self.high = self.ticks[0], self.ticks[-1]

    def normalize(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


def _find_finite_runs(values: Sequence[float | None]) -> list[list[int]]:
    """Return the indices of each run of consecutive finite values."""
    is_finite = [value is not None and math.isfinite(value) for value in values]
    return [
        list(run) for finite, run in groupby(range(len(values)), is_finite.__getitem__) if finite
    ]


def _get_colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def _render_svg(title: str, height: int, elements: Sequence[Markup]) -> Markup:
    return _render_tag(
        "svg",
        Markup().join(elements),
        xmlns="http://www.w3.org/2000/svg",
        role="img",
        aria_label=title,
        width="100%",
        height=height,
        font_size=13,
        fill="currentColor",
    )


def _render_shape(
    name: str, points: Iterable[tuple[float, float]], colour: str, **style: object
) -> Markup:
    return _render_tag(
        name,
        "",
        points=" ".join(f"{x},{y}" for x, y in points),
        stroke=colour,
        stroke_width=2,
        stroke_linejoin="round",
        vector_effect="non-scaling-stroke",
        **style,
    )


def _render_line(x1: object, y1: object, x2: object, y2: object, opacity: float) -> Markup:
    return _render_tag("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke="currentColor", opacity=opacity)


def _render_text(
    text: str, x: object, y: float, anchor: str = "start", *, muted: bool = False
) -> Markup:
    style = {"font_size": 11, "opacity": 0.7} if muted else {}
    return _render_tag("text", text, x=x, y=round(y, 1), text_anchor=anchor, **style)


def _render_tag(name: str, content: str = "", /, **attributes: object) -> Markup:
    rendered_attributes = Markup().join(
        Markup(' {}="{}"').format(key.replace("_", "-"), value) for key, value in attributes.items()
    )
    return Markup("<{0}{1}>{2}</{0}>").format(name, rendered_attributes, content)
