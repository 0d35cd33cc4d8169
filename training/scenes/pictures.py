"""Six moving cartoon scenes. Each is drawn heading right, and mirrored to head left."""

import colorsys
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from .pen import Colour, Pen
from .plan import CLIP_SECONDS, Picture

FRAME_SIDE = 160
FRAME_RATE = 8
SUPERSAMPLING = 3

INK = (35, 32, 38)
WHITE = (250, 250, 245)
RED = (215, 45, 45)
ORANGE = (245, 150, 25)
GLASS = (205, 232, 248)
WOOD = (105, 70, 45)
SKIES = [(175, 215, 245), (250, 222, 190), (215, 205, 240), (205, 235, 220), (220, 224, 230), (248, 238, 195)]
GROUNDS = [(125, 180, 105), (205, 185, 135), (150, 152, 160), (110, 165, 150)]
FURS = [(150, 95, 50), (200, 135, 60), (105, 72, 50), (110, 108, 115), (180, 100, 55)]
METALS = [(230, 175, 35), (200, 130, 50), (135, 140, 155), (190, 155, 45)]
CLOUDS = [(105, 112, 130), (135, 140, 150), (85, 95, 120)]
WATERS = [(40, 100, 210), (30, 125, 190), (65, 85, 190)]


@dataclass(frozen=True)
class Stage:
    """What every scene varies. Lengths are fractions of the frame; a figure spans about -size to size."""

    x: float
    horizon: float
    altitude: float
    size: float
    speed: float
    phase: float

    def crossing(self, time: float) -> float:
        return self.x + 0.3 * self.speed * (time / CLIP_SECONDS - 0.5)

    def swing(self, time: float, hertz: float) -> float:
        return math.sin(math.tau * hertz * self.speed * time + self.phase)


Painter = Callable[[Pen, float], None]


def draw_frames(picture: Picture) -> list[Image.Image]:
    rng = np.random.default_rng(picture.seed)
    stage = Stage(
        x=rng.uniform(0.45, 0.55),
        horizon=rng.uniform(0.68, 0.8),
        altitude=rng.uniform(0.38, 0.5),
        size=rng.uniform(0.24, 0.31),
        speed=rng.uniform(0.7, 1.25),
        phase=rng.uniform(0, math.tau),
    )
    background = _background(rng, stage)
    paint = SCENES[picture.kind](rng, stage)
    # A mirrored clock would run backwards.
    mirrored = picture.direction == "left" and picture.kind != "clock"
    frames = []
    for index in range(CLIP_SECONDS * FRAME_RATE):
        canvas = background.copy()
        paint(Pen(ImageDraw.Draw(canvas), canvas.width), index / FRAME_RATE)
        frame = canvas.reduce(SUPERSAMPLING)
        frames.append(ImageOps.mirror(frame) if mirrored else frame)
    return frames


def _background(rng: np.random.Generator, stage: Stage) -> Image.Image:
    side = FRAME_SIDE * SUPERSAMPLING
    sky, ground = _pick(rng, SKIES), _pick(rng, GROUNDS)
    image = Image.new("RGB", (side, side), sky)
    pen = Pen(ImageDraw.Draw(image), side)
    for _ in range(rng.integers(1, 4)):
        pen.oval(_mix(sky, ground, 0.4), (rng.random(), stage.horizon), rng.uniform(0.4, 0.9), rng.uniform(0.1, 0.35))
    pen.polygon(ground, (0, stage.horizon), (1, stage.horizon), (1, 1), (0, 1))
    return image


def _dog(rng: np.random.Generator, stage: Stage) -> Painter:
    fur, collar = _pick(rng, FURS), _bright(rng)
    dark, light = _mix(fur, INK, 0.5), _mix(fur, WHITE, 0.55)

    def paint(frame: Pen, time: float) -> None:
        pen = frame.at(stage.crossing(time), stage.horizon + 0.08 - 0.7 * stage.size, scale=stage.size)
        stride = 0.4 * stage.swing(time, 1.3)
        for hip, turn, colour in [
            (-0.5, stride, dark),
            (0.2, -stride, dark),
            (-0.56, -stride, fur),
            (0.26, stride, fur),
        ]:
            pen.at(hip, 0.1, turn=turn).line(colour, 0.17, (0, 0), (0, 0.52), (0.08, 0.53))
        pen.at(-0.64, -0.1, turn=0.35 * stage.swing(time, 2)).line(fur, 0.12, (0, 0), (-0.2, -0.2), (-0.22, -0.45))
        pen.line(fur, 0.52, (-0.44, 0), (0.17, 0))
        pen.oval(dark, (-0.25, -0.1), 0.38, 0.26)
        pen.line(fur, 0.36, (0.2, -0.05), (0.45, -0.45))
        pen.line(collar, 0.09, (0.15, -0.29), (0.46, -0.11))
        pen.line(RED, 0.1, (0.74, -0.36), (0.78, -0.2))
        pen.disc(fur, (0.47, -0.54), 0.29)
        pen.line(light, 0.24, (0.64, -0.45), (0.86, -0.45))
        pen.disc(INK, (0.95, -0.52), 0.075)
        pen.disc(WHITE, (0.57, -0.63), 0.07)
        pen.disc(INK, (0.59, -0.63), 0.045)
        pen.at(0.35, -0.76, turn=0.3 + stride / 3).oval(dark, (0, 0.22), 0.23, 0.52)

    return paint


def _car(rng: np.random.Generator, stage: Stage) -> Painter:
    colour = _bright(rng)

    def paint(frame: Pen, time: float) -> None:
        pen = frame.at(stage.crossing(time), stage.horizon + 0.08 - 0.5 * stage.size, scale=stage.size)
        body = pen.at(0, 0.015 * stage.swing(time, 2))
        body.polygon(colour, (-0.75, -0.1), (-0.5, -0.58), (0.25, -0.58), (0.58, -0.1))
        body.polygon(colour, (-1, 0.28), (-0.97, -0.17), (0.55, -0.17), (0.95, -0.06), (1, 0.28))
        body.polygon(GLASS, (-0.6, -0.18), (-0.44, -0.49), (-0.17, -0.49), (-0.17, -0.18))
        body.polygon(GLASS, (-0.08, -0.18), (-0.08, -0.49), (0.2, -0.49), (0.41, -0.18))
        body.line(INK, 0.04, (-0.04, -0.06), (0.08, -0.06))
        body.disc((255, 235, 120), (0.9, 0.05), 0.08)
        body.disc(RED, (-0.95, -0.03), 0.06)
        for axle in (-0.55, 0.55):
            wheel = pen.at(axle, 0.27, turn=3 * stage.speed * time)
            wheel.disc(INK, (0, 0), 0.24)
            wheel.disc(WHITE, (0, 0), 0.12)
            wheel.line(INK, 0.04, (-0.12, 0), (0.12, 0))

    return paint


def _bell(rng: np.random.Generator, stage: Stage) -> Painter:
    metal = _pick(rng, METALS)
    dark = _mix(metal, INK, 0.4)
    flank = [(0.38, 0.55), (0.43, 0.9), (0.53, 1.15), (0.72, 1.36)]

    def paint(frame: Pen, time: float) -> None:
        top = stage.altitude - 0.22
        frame.line(WOOD, 0.045, (0, top), (1, top))
        tilt = 0.42 * stage.swing(time, 0.7)
        pen = frame.at(stage.x, top, scale=stage.size, turn=tilt)
        pen.line(dark, 0.16, (0, 0), (0, 0.2))
        pen.at(0, 0.7, turn=0.8 * tilt).disc(INK, (0, 0.8), 0.15)
        pen.disc(metal, (0, 0.55), 0.38)
        pen.polygon(metal, *flank, *((-x, y) for x, y in reversed(flank)))
        pen.line(dark, 0.11, (-0.7, 1.37), (0.7, 1.37))
        pen.line(dark, 0.04, (-0.49, 1.12), (0.49, 1.12))
        pen.line(_mix(metal, WHITE, 0.65), 0.07, (-0.14, 0.38), (-0.23, 0.55), (-0.27, 0.92))

    return paint


def _bird(rng: np.random.Generator, stage: Stage) -> Painter:
    feathers = _bright(rng)
    dark = _mix(feathers, INK, 0.4)

    def paint(frame: Pen, time: float) -> None:
        pen = frame.at(stage.crossing(time), stage.altitude + 0.03 * stage.swing(time, 0.5), scale=stage.size)
        flap = stage.swing(time, 1.4)
        # Never edge-on, so that a wing shows in every frame.
        tip = -math.copysign(0.4, flap) - 0.45 * flap
        pen.polygon(dark, (-0.35, -0.08), (-1, -0.25), (-0.85, 0), (-0.98, 0.2), (-0.35, 0.14))
        for hip in (-0.12, 0.04):
            pen.line(ORANGE, 0.045, (hip, 0.25), (hip - 0.12, 0.46), (hip - 0.02, 0.5))
        pen.oval(feathers, (0, 0), 1.1, 0.64)
        pen.oval(_mix(feathers, WHITE, 0.65), (0.1, 0.13), 0.72, 0.36)
        pen.polygon(ORANGE, (0.68, -0.35), (1.02, -0.23), (0.68, -0.13))
        pen.disc(feathers, (0.48, -0.24), 0.27)
        pen.disc(WHITE, (0.56, -0.3), 0.08)
        pen.disc(INK, (0.58, -0.3), 0.045)
        edge = [(0.1, 0.6), (-0.4, 1.1), (-0.33, 0.75), (-0.52, 0.72), (-0.36, 0.45), (-0.5, 0.36)]
        pen.polygon(dark, (0.22, -0.03), *((x, reach * tip) for x, reach in edge), (-0.28, -0.03))

    return paint


def _rain(rng: np.random.Generator, stage: Stage) -> Painter:
    cloud, water = _pick(rng, CLOUDS), _pick(rng, WATERS)
    slant = rng.uniform(0.03, 0.2)
    columns = np.linspace(-0.9, 0.9, rng.integers(14, 21))
    # Golden-ratio steps keep neighbouring drops apart.
    starts = 0.618 * np.arange(len(columns)) + rng.uniform(0, 0.15, len(columns))

    def paint(frame: Pen, time: float) -> None:
        top = stage.altitude - 0.2
        pen = frame.at(stage.x + 0.015 * (time - CLIP_SECONDS / 2), top, scale=stage.size)
        height = (stage.horizon + 0.1 - top) / stage.size
        frame.oval(_mix(water, WHITE, 0.45), (stage.x + slant / 2, stage.horizon + 0.11), 2.4 * stage.size, 0.09)
        for column, start in zip(columns, starts, strict=True):
            fallen = height * ((start + 0.55 * stage.speed * time) % 1)
            drop = pen.at(column + slant * fallen, fallen, turn=-slant)
            drop.disc(water, (0, 0), 0.06)
            drop.polygon(water, (-0.055, -0.02), (0, -0.22), (0.055, -0.02))
        pen.line(cloud, 0.5, (-0.85, 0), (0.85, 0))
        for x, y, radius in [(-0.5, -0.2, 0.32), (0, -0.24, 0.43), (0.52, -0.16, 0.33)]:
            pen.disc(cloud, (x, y), radius)

    return paint


def _clock(rng: np.random.Generator, stage: Stage) -> Painter:
    rim, hour = _bright(rng), rng.uniform(0, math.tau)

    def paint(frame: Pen, time: float) -> None:
        pen = frame.at(stage.x, stage.horizon + 0.08 - 1.1 * stage.size, scale=stage.size)
        for side in (-1, 1):
            pen.line(INK, 0.13, (0.45 * side, 0.7), (0.65 * side, 1.05))
        pen.disc(rim, (0, 0), 1)
        pen.disc(WHITE, (0, 0), 0.84)
        for mark in range(12):
            pen.at(0, 0, turn=math.tau * mark / 12).line(INK, 0.04 if mark % 3 else 0.07, (0, -0.66), (0, -0.76))
        elapsed = 0.04 * stage.speed * time
        pen.at(0, 0, turn=hour + elapsed).line(INK, 0.1, (0, 0), (0, -0.38))
        pen.at(0, 0, turn=12 * (hour + elapsed)).line(INK, 0.07, (0, 0), (0, -0.6))
        pen.at(0, 0, turn=stage.phase + 50 * elapsed).line(RED, 0.04, (0, 0.15), (0, -0.68))
        pen.disc(INK, (0, 0), 0.08)

    return paint


def _pick(rng: np.random.Generator, colours: list[Colour]) -> Colour:
    return _mix(colours[rng.integers(len(colours))], _bright(rng), 0.06)


def _bright(rng: np.random.Generator) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.65, 0.9), rng.uniform(165, 225))
    return round(red), round(green), round(blue)


def _mix(base: Colour, other: Colour, share: float) -> Colour:
    red, green, blue = (round(a + share * (b - a)) for a, b in zip(base, other, strict=True))
    return red, green, blue


SCENES = {"dog": _dog, "car": _car, "bell": _bell, "bird": _bird, "rain": _rain, "clock": _clock}
