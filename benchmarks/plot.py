"""The plot of scale-out, as SVG."""

import math

_WIDTH, _HEIGHT = 560, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 530, 50, 290
_BLUE, _GREY = "#0b62c4", "#6e7781"


def scale_out(rates: dict[int, float]) -> str:
    """Objects a second by the number of processes, beside the line through the origin and the first."""
    most, single = max(rates), rates[1]
    step = 20 * math.ceil(max(single * most, *rates.values()) / 80)

    def x(size: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * size / most, 1)

    def y(rate: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * rate / (4 * step), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" font-family="sans-serif" '
        'font-size="13" text-anchor="middle">',
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>',
        f'<text x="{_WIDTH / 2}" y="24" font-size="15">Objects a second, with a handler that blocks for 250 ms</text>',
        f'<text x="{x(most / 2)}" y="{_HEIGHT - 10}">Worker processes of 5 threads</text>',
    ]
    for rate in range(0, 5 * step, step):
        parts.append(f'<path d="M{_LEFT} {y(rate)}H{_RIGHT}" stroke="#e1e4e8"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y(rate) + 4}" text-anchor="end">{rate}</text>')
    parts.append(f'<path d="M{x(0)} {y(0)}L{x(most)} {y(single * most)}" stroke="{_GREY}" stroke-dasharray="5 4"/>')
    parts.append(f'<text x="{x(most * 0.72)}" y="{y(single * most * 0.72) - 16}" fill="{_GREY}">linear</text>')
    points = " ".join(f"{x(size)},{y(rate)}" for size, rate in rates.items())
    parts.append(f'<polyline points="{points}" fill="none" stroke="{_BLUE}" stroke-width="2"/>')
    for size, rate in rates.items():
        parts.append(f'<circle cx="{x(size)}" cy="{y(rate)}" r="4" fill="{_BLUE}"/>')
        parts.append(f'<text x="{x(size) + 8}" y="{y(rate) + 20}" fill="{_BLUE}">{rate:.0f}</text>')
        parts.append(f'<text x="{x(size)}" y="{_BOTTOM + 18}">{size}</text>')
    return "\n".join([*parts, "</svg>\n"])
