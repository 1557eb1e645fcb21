"""Rendering a video of a run's first episode. The run's file has the seed and the actions, so no policy is needed."""

import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont

from atari_pb.errors import UserError
from atari_pb.files import atomic_path
from atari_pb.report.drawing.screens import Moment

Attention = Callable[[np.ndarray], np.ndarray]
"""A function from a frame stack to a heat map in [0, 1]."""
STEPS_A_SECOND = 15
ANIMATIONS, VIDEOS = (".gif", ".webp"), (".mp4", ".webm")
_SIDE, _BAR = 420, 28


def _overlaid(screen: Image.Image, heat: np.ndarray) -> Image.Image:
    smooth = Image.fromarray(heat.astype(np.float32)).resize(screen.size, Image.Resampling.BILINEAR)
    colours = Image.fromarray(colormaps["inferno"](np.asarray(smooth), bytes=True)[..., :3])
    return Image.blend(screen.convert("L").convert("RGB"), colours, 0.6)


def picture(moment: Moment, attention: Attention | None = None) -> Image.Image:
    """Draw the screen with the step and score above it. With `attention`, add a heat-map overlay beside it."""
    screen = Image.fromarray(moment.screen)
    zoom = max(2, 2 * round(_SIDE / 2 / screen.height))  # videos need even sides
    screens = [screen.resize((screen.width * zoom, screen.height * zoom), Image.Resampling.NEAREST)]
    if attention:
        screens.append(_overlaid(screens[0], attention(moment.stack)))
    width, height = screens[0].size
    whole = Image.new("RGB", (width * len(screens), height + _BAR), "white")
    titles = [f"step {moment.step:,}    score {moment.score:,.10g}", "Eigen-CAM"]
    for number, (each, title) in enumerate(zip(screens, titles, strict=False)):
        whole.paste(each, (number * width, _BAR))
        ImageDraw.Draw(whole).text((number * width + 8, 4), title, "black", ImageFont.load_default(16))
    return whole


def _encode(path: Path, kind: str, first: Image.Image, rest: Iterator[Image.Image]) -> None:
    if not shutil.which("ffmpeg"):
        raise UserError(f"Writing .{kind} needs ffmpeg on the PATH. Install it, or write a .gif.")
    raw = f"-f rawvideo -pix_fmt rgb24 -s {first.width}x{first.height} -r {STEPS_A_SECOND} -i -"
    command = ["ffmpeg", *f"-loglevel error {raw} -pix_fmt yuv420p -f {kind}".split(), f"file:{path}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as encoder:
        assert encoder.stdin
        with suppress(BrokenPipeError):
            for each in chain([first], rest):
                encoder.stdin.write(each.tobytes())
        complaint = encoder.communicate()[1].decode(errors="replace").strip()
    if encoder.returncode:
        raise UserError(f"ffmpeg failed: {complaint.rpartition(chr(10))[2]}")


def write_film(path: Path, images: Iterator[Image.Image]) -> None:
    first, kind = next(images), path.suffix.lower()[1:]
    with atomic_path(path) as temporary:
        if f".{kind}" in VIDEOS:
            _encode(temporary, kind, first, images)
        else:
            duration = round(1000 / STEPS_A_SECOND, -1)  # a GIF counts in hundredths
            first.save(temporary, kind, save_all=True, append_images=images, duration=duration, loop=0)
