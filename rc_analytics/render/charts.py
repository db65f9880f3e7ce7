"""Charts, described in Vega-Lite and drawn here as static SVG.

Users' text reaches a chart only as a data value, never as a field, a scale's key or an expression.
The SVG has no script and no inline style, so it stands under a strict content security policy.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rc_analytics.render.document import Verbatim

Tone = Literal["good", "bad", "unsure", "focus", "plain"]
Spec = dict[str, Any]

_COLOURS: dict[Tone, str] = {
    "good": "#17734a",
    "bad": "#bb2d25",
    "unsure": "#946200",
    "focus": "#2457c5",
    "plain": "#6b7482",
}
_INK, _FAINT, _GRID = "#1b2230", "#596272", "#e6e9ee"
_WIDTH = 420
"""Narrow enough to be read on a phone. A wide page sets two side by side."""
_ROW_HEIGHT = 30
_SCATTER_HEIGHTS = (190, 450)
_TREND_HEIGHT = 130
_LABEL_LENGTH = 60
_MAX_LABELS = 12
_LABEL_WIDTH = 120
_PLACES = [(align, dx, dy) for dy in (0, 13, -13) for align, dx in (("left", 11), ("right", -11))]
"""Where a dot's label may stand, the best first."""
_LOG_SCALE_RATIO = 30

_THEME = {
    "font": "Helvetica, Arial, sans-serif",
    "aria": False,  # every figure has a description, and its numbers stand in a table
    "view": {"stroke": None},
    "text": {"fontSize": 13, "color": _INK},
    "axis": {
        "domain": False,
        "ticks": False,
        "tickCount": 4,
        "gridColor": _GRID,
        "labelColor": _FAINT,
        "labelFontSize": 12,
        "labelPadding": 6,
        "labelFlush": False,
        "labelSeparation": 8,
        "titleColor": _FAINT,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "titlePadding": 8,
    },
}
_NOT_XML = {0xFFFE: "\ufffd", 0xFFFF: "\ufffd"}
_SNUG = {"zero": False, "nice": False, "padding": 10}
_OWN_COLOUR = {"field": "colour", "type": "nominal", "scale": None}
_STRETCH = {"field": "stretch", "type": "nominal"}


@dataclass(frozen=True)
class Estimate:
    """A figure with its interval. With no value, only the label is drawn."""

    label: str
    value: float | None = None
    interval: tuple[float, float] | None = None
    tone: Tone = "plain"
    note: str = ""

    def datum(self) -> Spec:
        low, high = self.interval or (self.value, self.value)
        return {
            "label": str(Verbatim(self.label, _LABEL_LENGTH)).translate(_NOT_XML),
            "value": self.value,
            "low": low,
            "high": high,
            "colour": _COLOURS[self.tone],
            "note": self.note,
        }


@dataclass(frozen=True)
class Offer:
    """A candidate's quality at its price."""

    quality: Estimate
    cost: float
    is_on_frontier: bool


def interval_chart(estimates: Sequence[Estimate], title: str, mark: float | None = None) -> str:
    """A row for each estimate, with a dashed line at `mark`."""
    data = [estimate.datum() | {"row": row} for row, estimate in enumerate(estimates)]
    row = {"field": "row", "type": "ordinal", "axis": None}
    x = {"type": "quantitative", "title": title, "scale": _SNUG}
    layers = [
        _layer(
            {"type": "rule", "strokeWidth": 2.5, "strokeCap": "round", "opacity": 0.55},
            x=x | {"field": "low"},
            x2={"field": "high"},
            y=row,
            color=_OWN_COLOUR,
        ),
        _layer(_dot(70), x=x | {"field": "value"}, y=row, color=_OWN_COLOUR),
        _text("label", {"align": "right", "dx": -10, "limit": 165}, x={"value": 0}, y=row),
        _text("note", {"align": "left", "dx": 10}, x={"value": "width"}, y=row, color=_OWN_COLOUR),
    ]
    if mark is not None:
        dashed = {"type": "rule", "strokeDash": [3, 3], "color": _FAINT}
        layers.insert(0, _layer(dashed, x=x | {"field": "at"}) | _data([{"at": mark}]))
    return _svg(data, layers, _ROW_HEIGHT * len(data))


def cost_chart(offers: Sequence[Offer], cost_title: str, quality_title: str) -> str:
    """Quality against cost, with a line along the frontier. Earlier offers get labels first."""
    costs = [offer.cost for offer in offers]
    data = [
        offer.quality.datum() | {"cost": offer.cost, "frontier": offer.is_on_frontier}
        for offer in offers
    ]
    height = min(max(_ROW_HEIGHT * len(offers), _SCATTER_HEIGHTS[0]), _SCATTER_HEIGHTS[1])
    x: Spec = {"field": "cost", "type": "quantitative"}
    if 0 < min(costs) * _LOG_SCALE_RATIO < max(costs):
        across = [math.log10(cost) for cost in costs]
        powers = [10.0**n for n in range(math.floor(min(across)), math.ceil(max(across)) + 1)]
        axis: Spec = {"format": "$,.3~r", "values": powers, "labelOverlap": "greedy"}
        x |= {"title": f"{cost_title} (log scale)", "scale": {"type": "log"}, "axis": axis}
    else:
        across = [*costs, 0]
        axis = {"format": "$,.2f" if max(costs) >= 0.05 else "$,.3~r"}
        x |= {"title": cost_title, "scale": {"domain": [0, max(costs) * 1.15 or 1]}, "axis": axis}
    _place_labels(data, across, height)
    y = {"type": "quantitative", "title": quality_title, "scale": _SNUG}
    at = {"x": x, "y": y | {"field": "value"}}
    frontier = {"type": "line", "strokeDash": [3, 3], "color": _FAINT, "strokeWidth": 1.25}
    ring = {"type": "point", "size": 190, "color": _INK, "strokeWidth": 1, "opacity": 1}
    label: Spec = {name: {"expr": f"datum.place.{name}"} for name in ("align", "dx", "dy")}
    whisker = {"type": "rule", "strokeWidth": 2, "opacity": 0.3}
    layers = [
        _layer(whisker, x=x, y=y | {"field": "low"}, y2={"field": "high"}, color=_OWN_COLOUR),
        _layer(frontier, **at) | _where("datum.frontier"),
        _layer(ring, **at) | _where("datum.frontier"),
        _layer(_dot(70), **at, color=_OWN_COLOUR),
        _text("label", label | {"limit": _LABEL_WIDTH}, **at) | _where("datum.place"),
    ]
    return _svg(data, layers, height)


def trend_chart(
    stretches: Sequence[Sequence[Estimate]],
    span: str,
    limits: tuple[float, float],
    mark: float | None = None,
) -> str:
    """Estimates from left to right, joined within each stretch, with a dashed line at `mark`."""
    points = [(number, estimate) for number, own in enumerate(stretches) for estimate in own]
    data = [e.datum() | {"stretch": n, "column": column} for column, (n, e) in enumerate(points)]
    x: Spec = {"field": "column", "type": "ordinal", "title": span, "axis": {"labels": False}}
    y = {"type": "quantitative", "title": None, "scale": _SNUG | {"domain": list(limits)}}
    at = {"x": x, "y": y | {"field": "value"}}
    whisker = {"type": "rule", "strokeWidth": 2, "opacity": 0.3}
    layers = [
        _layer(whisker, x=x, y=y | {"field": "low"}, y2={"field": "high"}, color=_OWN_COLOUR),
        _layer({"type": "line", "color": _FAINT, "strokeWidth": 1.25}, **at, detail=_STRETCH),
        _layer(_dot(70), **at, color=_OWN_COLOUR),
    ]
    if mark is not None:
        dashed = {"type": "rule", "strokeDash": [3, 3], "color": _COLOURS["focus"]}
        layers.insert(0, _layer(dashed, y=y | {"field": "at"}) | _data([{"at": mark}]))
    return _svg(data, layers, _TREND_HEIGHT)


def _place_labels(data: list[Spec], across: list[float], height: int) -> None:
    """Put each label where it covers no dot and no earlier label, if there is such a place."""
    heights = [datum[end] for datum in data for end in ("low", "high")]
    dots = [
        (_share(x, across) * _WIDTH * 0.75, (1 - _share(datum["value"], heights)) * height)
        for datum, x in zip(data, across, strict=False)
    ]
    taken = [(x - 4, x + 4, y) for x, y in dots]
    for datum, (x, y) in zip(data[:_MAX_LABELS], dots, strict=False):
        width = min(7 * len(datum["label"]), _LABEL_WIDTH)
        for align, dx, dy in _PLACES:
            start = x + dx - width * (align == "right")
            end, level = start + width, y + dy
            is_free = all(end <= a or b <= start or abs(level - c) > 12 for a, b, c in taken)
            if is_free and start >= -10 and end <= _WIDTH * 0.9:
                datum["place"] = {"align": align, "dx": dx, "dy": dy}
                taken.append((start, end, level))
                break


def _share(value: float, among: list[float]) -> float:
    return (value - min(among)) / (max(among) - min(among) or 1)


def _layer(mark: Spec, **encoding: Spec) -> Spec:
    return {"mark": mark, "encoding": encoding}


def _dot(size: int) -> Spec:
    return {"type": "circle", "size": size, "opacity": 1, "stroke": "white", "strokeWidth": 1}


def _text(field: str, style: Spec, **encoding: Spec) -> Spec:
    return _layer({"type": "text", **style}, text={"field": field}, **encoding)


def _data(rows: list[Spec]) -> Spec:
    return {"data": {"values": rows}}


def _where(test: str) -> Spec:
    return {"transform": [{"filter": test}]}


def _svg(data: list[Spec], layers: list[Spec], height: int) -> str:
    import vl_convert

    size = {"width": _WIDTH, "height": height, "autosize": {"type": "fit-x", "contains": "padding"}}
    spec = _data(data) | size | {"layer": layers, "config": _THEME}
    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
