"""A request, drawn as an image."""

import textwrap
from xml.sax.saxutils import escape

_COLUMNS, _WIDTH, _LINE, _MARGIN = 52, 760, 32, 24


def drawn(text: str) -> bytes:
    """A PNG of black text on white, in the font that comes with vl-convert."""
    import vl_convert

    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    lines = textwrap.wrap(printable, _COLUMNS, break_on_hyphens=False)
    rows = "".join(
        f'<text x="{_MARGIN}" y="{_MARGIN + _LINE * number - 8}">{escape(line)}</text>'
        for number, line in enumerate(lines, 1)
    )
    return vl_convert.svg_to_png(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}"'
        f' height="{2 * _MARGIN + _LINE * len(lines)}" font-family="Liberation Sans"'
        f' font-size="22"><rect width="100%" height="100%" fill="white"/>{rows}</svg>'
    )
