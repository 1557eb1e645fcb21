"""`atari-pb init`: write or upgrade a runnable copy of the workflow."""

import shlex
import zipfile
from argparse import Namespace
from pathlib import Path

from atari_pb.cli.merge import merged_lines
from atari_pb.config.loading import parse_yaml, shipped_workflow
from atari_pb.errors import UserError
from atari_pb.files import atomic_path, decode_text, write_bytes
from atari_pb.specs.validation import leaves

_PARTS = (
    "Snakefile", "citations.bib", "config.yaml", "configs", "envs", "examples", "profiles", "results/README.md",
    "rules", "scales",
)  # fmt: skip
ORIGINALS = ".atari-pb-originals.zip"
"""An archive of the unedited files, for finding a user's edits. If it is missing, release 0.1 is assumed."""
_FIRST_RELEASE = Path(__file__).with_name("release-0.1.zip")
Files = dict[str, bytes]


def _shipped() -> Files:
    root = shipped_workflow()
    return {
        path.relative_to(root).as_posix(): path.read_bytes()
        for part in _PARTS
        for path in (root / part, *sorted((root / part).rglob("*")))
        if path.is_file() and "__pycache__" not in path.parts
    }


def _keep_originals(folder: Path, files: Files) -> None:
    with atomic_path(folder / ORIGINALS) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def _originals(folder: Path) -> Files:
    path = folder / ORIGINALS if (folder / ORIGINALS).exists() else _FIRST_RELEASE
    try:
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except zipfile.BadZipFile:
        raise UserError(f"{path} is damaged. Delete it, and upgrade again.") from None


def _write_new(folder: Path) -> None:
    shipped = _shipped()
    files = {folder / name: content for name, content in shipped.items()}
    blocked = [parent for path in files for parent in path.parents if parent.exists() and not parent.is_dir()]
    different = [
        path
        for path, content in files.items()
        if (path.exists() or path.is_symlink()) and not (path.is_file() and path.read_bytes() == content)
    ]
    if taken := blocked + different:
        hint = "add --upgrade" if (folder / "rules" / "setup.smk").exists() else "choose another folder"
        raise UserError(f"{taken[0]} is already there, and differs. Nothing was written; {hint}.")
    for path, content in files.items():
        if not path.exists():
            write_bytes(path, content)
    _keep_originals(folder, shipped)
    print(f"The workflow is in {folder}. Next: cd {shlex.quote(str(folder))} && snakemake --cores all")


def _set_aside(path: Path) -> Path:
    free = next(
        each for number in range(1, 1000) if not (each := Path(f"{path}.yours{number if number > 1 else ''}")).exists()
    )
    write_bytes(free, path.read_bytes())
    return free


def _keeps_settings(old: bytes | None, yours: bytes, merged: bytes) -> bool:
    """Whether the merge keeps the user's settings. If not, their file is left as it is: new keys have defaults."""
    try:
        before, own, after = (leaves(parse_yaml(decode_text(each or b""), "") or {}) for each in (old, yours, merged))
    except UserError:
        return False
    return all(after.get(key) == value for key, value in own.items() if before.get(key) != value)


def _upgrade(folder: Path) -> None:
    """Merge in the new release. In a conflict, the user's settings and the release's rules take priority."""
    if not (folder / "Snakefile").is_file() or not (folder / "rules").is_dir():
        raise UserError(f"{folder} holds no workflow to upgrade. Without --upgrade, a new one is written.")
    old, new, changed = _originals(folder), _shipped(), 0
    for name in sorted(old | new):
        path, is_rules = folder / name, name == "Snakefile" or name.endswith(".smk")
        yours = path.read_bytes() if path.is_file() else None
        if old.get(name) == new.get(name) or yours == new.get(name) or (yours is None and name in old and not is_rules):
            continue
        content, clash = new.get(name), False
        if yours is not None and yours.splitlines() != old.get(name, b"").splitlines():
            if content is None or name not in old:
                content, clash = (content, True) if is_rules else (yours, False)
            else:
                content, clash = merged_lines(old[name], yours, content, yours_win=not is_rules)
        if yours and content and name.endswith(".yaml") and not _keeps_settings(old.get(name), yours, content):
            content = yours
        if clash and is_rules:
            print(f"Some of your edits to {path} are to lines that have changed. Yours is kept as {_set_aside(path)}.")
        if content != yours:
            changed += 1
            path.unlink() if content is None else write_bytes(path.resolve(), content)
    _keep_originals(folder, new)
    print(f"{folder} is up to date: {changed} files changed. Your settings and results are as they were.")


def main(options: Namespace) -> None:
    (_upgrade if options.upgrade else _write_new)(options.folder)
