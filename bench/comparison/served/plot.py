"""p99 latency against offered load, as SVG."""

import io
import itertools
import math
from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib import ticker
from matplotlib.figure import Figure

from comparison.served.traffic import Point

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#56b4e9", "#009e73", "#000000", "#999999", "#d55e00", "#e69f00", "#cc79a7")


def draw(title: str, curves: Mapping[str, Sequence[Point]], limit_ms: float) -> str:
    """Leaves out the rates with no finite p99."""
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.axhline(limit_ms, color="#444444", linestyle="--", label=f"limit, {limit_ms:g} ms")
    colours = itertools.cycle(_COLOURS)
    for name, curve in curves.items():
        if points := [(point.rate, point.p99_ms) for point in curve if point.p99_ms < math.inf]:
            rates, latencies = zip(*points, strict=True)
            axes.plot(rates, latencies, marker="o", color=next(colours), label=name)

    axes.set_title(f"{title}: p99 latency in ms", loc="left")
    axes.set(xlabel="Offered requests/s", xlim=(0, None), yscale="log")
    axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_minor_locator(ticker.NullLocator())
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,g}")
    axes.grid(color="#e5e5e5")
    figure.legend(loc="outside right upper", frameon=False)

    image = io.StringIO()
    # Text stays searchable, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lengthwise"}):
        figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()
