"""Small frames for the page. They are decoded in a process of their own, since a damaged clip can hang a decoder."""

import base64
import io
import time
from collections.abc import Sequence
from pathlib import Path

from ..compute.devices import Placement, place_replicas
from ..compute.pool import Pool
from ..compute.replicas import ReplicaDied, time_limit
from ..media.clip_files import ClipFiles

MAX_CLIPS = 240
TOTAL_SECONDS = 30
CLIP_SECONDS = 8
CLIPS_AT_ONCE = 4
FRAMES = 3
FRAME_SIZE = (144, 108)

Wanted = tuple[Path, float]
"""A clip, and the time at which all work must end."""


def frame_strips(paths: Sequence[Path]) -> dict[Path, str | None]:
    """A JPEG data URL for each of the first clips, or None if it is damaged. Those that time ran out on are absent."""
    deadline = time.time() + TOTAL_SECONDS
    strips = {}
    (placement,) = place_replicas("cpu")
    with Pool([placement]) as pool:
        tasks = [(path, deadline) for path in paths[:MAX_CLIPS]]
        for (path, _), strip in pool.run(_strip, tasks, lambda task: [task], min(CLIPS_AT_ONCE, placement.threads)):
            if time.time() > deadline:
                break
            if not isinstance(strip, ReplicaDied):
                strips[path] = strip
    return strips


def _strip(task: Wanted, placement: Placement) -> str | None:
    from PIL import Image

    from ..media.clip import Clip
    from ..media.inspection import MediaError

    path, deadline = task
    try:
        with time_limit(min(CLIP_SECONDS, deadline - time.time())):
            frames = [Image.fromarray(frame) for frame in Clip(ClipFiles(path, None)).even_frames(FRAMES)]
    except MediaError:
        return None
    for frame in frames:
        frame.thumbnail(FRAME_SIZE)
    width, height = frames[0].size
    strip = Image.new("RGB", (FRAMES * (width + 2) - 2, height), "white")
    for index, frame in enumerate(frames):
        strip.paste(frame, (index * (width + 2), 0))
    file = io.BytesIO()
    strip.save(file, "JPEG", quality=75)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
