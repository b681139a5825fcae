"""A line plot against message size, with both axes logarithmic, as SVG."""

from math import ceil, floor, log2, log10

WIDTH, HEIGHT = 760, 440
LEFT, RIGHT, TOP, BOTTOM = 76, 720, 76, 384
COLORS = ["#0b6bcb", "#d9620f", "#6b7280"]


def size_name(size):
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if size >= unit:
            return f"{size / unit:g} {name}"
    return f"{size} B"


def text(x, y, content, anchor="middle", size=13):
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} font-size="{size}" fill="#1f2937">{content}</text>'


def line(x1, y1, x2, y2, color="#e5e7eb", width=1):
    ends = f'x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}"'
    return f'<line {ends} stroke="{color}" stroke-width="{width}"/>'


def plot(title, unit, sizes, series):
    """`series` maps a name to its value at each of two or more sizes."""
    values = [value for values in series.values() for value in values]
    low, high = floor(log10(min(values))), ceil(log10(max(values)) + 1e-9)

    def x(size):
        return LEFT + (RIGHT - LEFT) * log2(size / sizes[0]) / log2(sizes[-1] / sizes[0])

    def y(value):
        return BOTTOM - (BOTTOM - TOP) * (log10(value) - low) / (high - low)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        text(LEFT, 28, title, "start", 16),
        text(LEFT - 8, TOP - 18, unit, "end"),
        text((LEFT + RIGHT) / 2, BOTTOM + 44, "message size"),
    ]
    ticks = [digit * 10.0**power for power in range(low, high) for digit in (1, 2, 5)]
    for tick in ticks + [10.0**high]:
        parts.append(line(LEFT, y(tick), RIGHT, y(tick)))
        parts.append(text(LEFT - 8, y(tick) + 4, f"{tick:g}", "end"))
    for size in (1 << power for power in range(ceil(log2(sizes[0])), floor(log2(sizes[-1])) + 1, 2)):
        parts += [line(x(size), TOP, x(size), BOTTOM), text(x(size), BOTTOM + 20, size_name(size))]
    for index, ((name, values), color) in enumerate(zip(series.items(), COLORS)):
        points = [(x(size), y(value)) for size, value in zip(sizes, values)]
        parts += [line(*start, *end, color, 2) for start, end in zip(points, points[1:])]
        parts += [f'<circle cx="{a:.1f}" cy="{b:.1f}" r="3.5" fill="{color}"/>' for a, b in points]
        key = LEFT + 24 + 130 * index
        parts += [line(key, 54, key + 24, 54, color, 3), text(key + 30, 58, name, "start")]
    return "\n".join(parts + ["</svg>\n"])
