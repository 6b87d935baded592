"""What all plots share."""

import io

import matplotlib
from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072b2", "#56b4e9", "#009e73", "#000000", "#999999", "#d55e00", "#e69f00", "#cc79a7")


def as_svg(figure: Figure) -> str:
    image = io.StringIO()
    # Text stays searchable, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lengthwise"}):
        figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()
