"""`atari-pb init`"""

import shlex
from argparse import Namespace

from atari_pb.errors import UserError
from atari_pb.files import write_bytes
from atari_pb.study.layers import shipped_workflow

_PARTS = ("Snakefile", "config.yaml", "configs", "envs", "examples", "profiles", "rules", "scales")


def main(options: Namespace) -> None:
    root, folder = shipped_workflow(), options.folder
    files = {
        folder / path.relative_to(root): path.read_bytes()
        for part in _PARTS
        for path in (root / part, *sorted((root / part).rglob("*")))
        if path.is_file() and "__pycache__" not in path.parts
    }
    blocked = [parent for path in files for parent in path.parents if parent.exists() and not parent.is_dir()]
    different = [
        path
        for path, content in files.items()
        if (path.exists() or path.is_symlink()) and not (path.is_file() and path.read_bytes() == content)
    ]
    if taken := blocked + different:
        raise UserError(f"{taken[0]} is already there, and differs. Nothing was written; choose another folder.")
    for path, content in files.items():
        if not path.exists():
            write_bytes(path, content)
    print(f"The workflow is in {folder}. Next: cd {shlex.quote(str(folder))} && snakemake --cores all")
