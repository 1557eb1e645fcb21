"""Finding an OpenGL that renders without a display."""

import os
import subprocess
import sys
from functools import cache
from importlib.util import find_spec

from atari_pb.errors import UserError

_RENDERERS = ("egl", "osmesa") if sys.platform == "linux" else ("glfw",)
_TRIAL = "from dm_control import mujoco; mujoco.Physics.from_xml_string('<mujoco/>').render(8, 8)"
_FOUND = "ATARI_PB_RENDERER"


def require_package() -> None:
    if find_spec("dm_control") is None:
        raise UserError("DMControl needs dm_control and MuJoCo. Install them with: pip install -e '.[control]'")


@cache
def _renders(renderer: str) -> bool:
    """Test a renderer in a child process: dm_control picks its renderer on import, and a bad driver may crash."""
    environment = {name: value for name, value in os.environ.items() if name != "PYOPENGL_PLATFORM"}
    trial = subprocess.run(
        [sys.executable, "-c", _TRIAL], env=environment | {"MUJOCO_GL": renderer}, capture_output=True
    )
    return trial.returncode == 0


def choose_renderer() -> str:
    """Set MUJOCO_GL to a renderer that works. Child processes inherit the choice and skip the test."""
    require_package()
    given = os.environ.get("MUJOCO_GL")
    os.environ.setdefault("LP_NUM_THREADS", "0")  # Mesa's threads only slow such small frames down
    os.environ.setdefault("DISABLE_RENDER_THREAD_OFFLOADING", "1")  # OSMesa's thread prints tracebacks at exit
    if (gpu := os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0]).isdigit():
        os.environ.setdefault("MUJOCO_EGL_DEVICE_ID", gpu)  # EGL would otherwise use the first GPU
    if given and given == os.environ.get(_FOUND):
        return given
    if not (found := next(filter(_renders, [given] if given else _RENDERERS), None)):
        cause = f"MUJOCO_GL={given} does not work here. Unset it, or install" if given else "Install"
        raise UserError(
            f"DMControl cannot render. {cause} EGL (libgl1, libegl1, libegl-mesa0 and libgl1-mesa-dri on Debian) "
            "or OSMesa (libosmesa6)."
        )
    os.environ["MUJOCO_GL"] = os.environ[_FOUND] = found
    return found
