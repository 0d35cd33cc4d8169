"""Draws shapes in a figure's own coordinates."""

import math
from dataclasses import dataclass, replace

from PIL import ImageDraw

Colour = tuple[int, int, int]
Point = tuple[float, float]


@dataclass(frozen=True)
class Pen:
    """An origin, a unit length in pixels and a clockwise rotation in radians; y points down."""

    draw: ImageDraw.ImageDraw
    unit: float
    origin: Point = (0, 0)
    angle: float = 0

    def at(self, x: float, y: float, *, scale: float = 1, turn: float = 0) -> "Pen":
        return replace(self, origin=self._pixel((x, y)), unit=self.unit * scale, angle=self.angle + turn)

    def polygon(self, colour: Colour, *points: Point) -> None:
        self.draw.polygon([self._pixel(point) for point in points], fill=colour)

    def disc(self, colour: Colour, centre: Point, radius: float) -> None:
        self.draw.circle(self._pixel(centre), radius * self.unit, fill=colour)

    def oval(self, colour: Colour, centre: Point, width: float, height: float) -> None:
        x, y = centre
        angles = (math.tau * step / 28 for step in range(28))
        self.polygon(colour, *((x + width / 2 * math.cos(a), y + height / 2 * math.sin(a)) for a in angles))

    def line(self, colour: Colour, width: float, *points: Point) -> None:
        self.draw.line([self._pixel(point) for point in points], fill=colour, width=round(width * self.unit))
        for point in points:
            self.disc(colour, point, width / 2)

    def _pixel(self, point: Point) -> Point:
        x, y = point
        cos, sin = self.unit * math.cos(self.angle), self.unit * math.sin(self.angle)
        return self.origin[0] + x * cos - y * sin, self.origin[1] + x * sin + y * cos
