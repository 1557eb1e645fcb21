"""Finding the image in a Gymnasium observation. Ambiguous observations raise an error."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from atari_pb.errors import UserError, unknown_name
from atari_pb.specs.environments import Environment

SMALLEST_SIDE = 8
DARKEST_IMAGE = 32
"""An array whose values all stay below this probably holds category codes, and not pixels."""
_OR_RENDER = "or `render: true` to show the agent render(), which may reveal more than its observations do."

Step = tuple[np.ndarray, np.ndarray]
"""An array before a step and after it."""


def leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The parts of an observation or of its space, under keys such as `pixels.top`."""
    if isinstance(value, Mapping | tuple | spaces.Tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(part, (*path, str(key)))
    else:
        yield ".".join(path), value


def bounds(space: Any) -> tuple[float, float]:
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    return float(np.min(getattr(space, "low", 0))), float(np.max(getattr(space, "high", 255)))


def _long_sides(shape: Sequence[int], length: int) -> int:
    return sum(side >= length for side in shape)


def _likeness(value: Any, space: Any, stack: int | None) -> int:
    """Score how image-like a value is: 2 if image-sized, 1 if possibly a small or flattened image, 0 if a state."""
    if isinstance(space, spaces.Sequence | spaces.OneOf):
        return 1
    array = np.asarray(value) if hasattr(value, "__array__") or isinstance(value, list) else np.empty(0)
    if array.dtype.kind not in "buif":
        return 0
    shape = array.shape[1:] if array.shape[:1] == (stack,) else array.shape
    if _long_sides(shape, SMALLEST_SIDE) >= 2:
        return 2
    low, high = bounds(space)
    is_grid = _long_sides(shape, 3) >= 2 and (
        array.dtype.kind != "f" or _long_sides(shape, 2) > 2 or 0 <= low < high <= 255
    )
    return int(is_grid or (array.dtype == np.uint8 and _long_sides(shape, 256) > 0))


def find_key(entry: Environment, observation: Any, space: Any, stack: int | None) -> str | None:
    """Return the image's key: "" if the observation itself is the image, or None if it has no image."""
    declared, parts = dict(leaves(space)), dict(leaves(observation))
    varying = {key: None for key, each in declared.items() if isinstance(each, spaces.Sequence | spaces.OneOf)}
    likeness = {key: _likeness(value, declared.get(key), stack) for key, value in (parts | varying).items()}
    if entry.key in parts.keys() - varying.keys() and np.ndim(parts[entry.key]) >= 2:
        return entry.key
    inside = {key: like for key, like in likeness.items() if like and key.startswith(f"{entry.key}." * bool(entry.key))}
    if entry.key and not inside:
        raise unknown_name("key of an image", entry.key, [key for key in likeness if key and likeness[key]] or ["none"])
    keys = [key for key, like in inside.items() if like == max(inside.values())]
    if any(f"{key}.".startswith(f"{each}." * bool(each)) for key in keys for each in varying):
        raise UserError(f"its observations vary in form. Give them one image with a wrapper, {_OR_RENDER}")
    if keys[1:]:
        raise UserError(f"its observations have several images. Set `key` to one of {', '.join(keys)}.")
    return keys[0] if keys else None


def plain_axes(shape: Sequence[int]) -> str | None:
    """The axes of one grey or RGB image of this shape."""
    if len(shape) == 3:
        return "hwc" if shape[2] in (1, 3) else "chw" if shape[0] in (1, 3) else None
    return "hw" if len(shape) == 2 else None


def as_image(array: np.ndarray, axes: str | None, newest: int = -1) -> np.ndarray:
    """Return the newest frame as (height, width, 1 or 3). 4 channels mean RGBA; 6, 9, ... mean stacked RGB frames."""
    if (axes := axes or plain_axes(array.shape)) is None or len(axes) != array.ndim:
        raise UserError(f"its image has the shape {array.shape}, which does not fit the axes {axes or 'of an image'}.")
    missing = [axis for axis in "thwc" if axis not in axes]
    array = array.reshape(*array.shape, *[1] * len(missing))
    frame = array.transpose([[*axes, *missing].index(axis) for axis in "thwc"])[newest]
    if (channels := frame.shape[2]) in (1, 3, 4):
        return frame[..., :3]
    if channels % 3:
        raise UserError(f"its image has {channels} channels. Make it grey or RGB with a wrapper, {_OR_RENDER}")
    return frame[..., :3] if newest == 0 else frame[..., -3:]


def _newest_end(steps: Sequence[Step], axis: int, width: int) -> int | None:
    """Return the newest frame's index (0 or -1) if each step shifts the array by `width`, as in a frame stack."""
    moved = [(np.moveaxis(before, axis, 0), np.moveaxis(after, axis, 0)) for before, after in steps]
    if any(not np.array_equal(*step) for step in steps) and len(moved[0][0]) > width:
        for newest, way in ((-1, 1), (0, -1)):
            if all(np.array_equal(before[::way][width:], after[::way][:-width]) for before, after in moved):
                return newest
    return None


def _frame_axes(seen: Sequence[np.ndarray]) -> str | None:
    """Return the axes of one frame. Four channels count as RGBA only if every pixel is opaque."""
    if (shape := seen[0].shape)[2:] == (4,) and {*np.unique([each[..., 3] for each in seen])} in ({1}, {255}):
        return "hwc"
    return plain_axes(shape)


def find_axes(seen: Sequence[np.ndarray], steps: Sequence[Step], stack: int | None) -> tuple[str, int]:
    """Infer the arrays' axes and the newest frame's index. `stack` is the size of Gymnasium's frame stack, if any."""
    shape = seen[0].shape
    if len(shape) > 2:
        depth = 0 if len(shape) > 3 or shape[0] == stack or shape[0] < shape[-1] else len(shape) - 1
        is_stacked = depth == 0 and (shape[0] == stack or (shape[0] == 1 and len(shape) > 3))
        newest = -1 if is_stacked else _newest_end(steps, depth, 1)
        if newest is not None and (frame := _frame_axes([each.take(newest, depth) for each in seen])):
            return (f"{frame}t" if depth else f"t{frame}"), newest
        if len(shape) == 3 and shape[depth] % 3 == 0 and (newest := _newest_end(steps, depth, 3)) is not None:
            return ("hwc" if depth else "chw"), newest
    if (stack in (None, 1) or len(shape) == 2) and (frame := _frame_axes(seen)):
        return frame, -1
    raise UserError(
        f"its observation of the shape {shape} is neither one grey or RGB image nor plainly a stack of them. Set "
        f"`axes`, such as thw or hwc (t is time, oldest first, and c is colour), {_OR_RENDER}"
    )


def find_white(images: Sequence[np.ndarray], space: Any, rendered: bool) -> int:
    """The value of a white pixel, 1 or 255."""
    darkest, brightest = min(float(each.min()) for each in images), max(float(each.max()) for each in images)
    kind, declared = images[0].dtype.kind, bounds(space)[1]
    if darkest >= 0 and brightest <= 1.001 and (kind == "b" or declared == 1 or (kind == "f" and brightest > 0)):
        return 1
    is_dark = brightest < DARKEST_IMAGE and any(each.min() < each.max() for each in images)
    if not 0 <= darkest <= brightest <= 255.255 or (not rendered and (is_dark or 1 < declared < 254)):
        raise UserError(
            f"its observation has values from {darkest:g} to {brightest:g}, which may be codes and not pixels. Draw "
            "them with a wrapper (MiniGrid's is RGBImgPartialObsWrapper), or set `pixel_range: [BLACK, WHITE]`, "
            + _OR_RENDER
        )
    return 255


def require_an_images_size(image: np.ndarray) -> None:
    if min(image.shape[:2]) < SMALLEST_SIDE:
        raise UserError(
            f"its observation is a grid of only {image.shape[0]} x {image.shape[1]}. Set `pixel_range: [BLACK, WHITE]` "
            f"if it is an image, {_OR_RENDER}"
        )
