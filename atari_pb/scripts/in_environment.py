"""Run a script of this copy of the package under another Python: `python in_environment.py MODULE ARGUMENTS`.

The package is loaded by file path, since adding its parent folder to `sys.path` would expose other packages too.
"""

import importlib.util
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("atari_pb", here.parent / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["atari_pb"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["atari_pb"])
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
