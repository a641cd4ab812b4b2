"""A local folder from which downloads are copied, since compute nodes are often offline."""

import os
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from packaging.utils import (
    InvalidWheelFilename,
    canonicalize_name,
    canonicalize_version,
    parse_wheel_filename,
)

from seqmill.errors import UserError
from seqmill.files.streams import list_files
from seqmill.settings import File

MIRROR_VARIABLE = "SEQMILL_MIRROR"


def address_name(url: str) -> str:
    """The file name with which an address ends."""
    name = PurePosixPath(unquote(urlsplit(url).path)).name
    return name.lstrip(".") or "download"


def _mirror() -> Path | None:
    if not (mirror := os.environ.get(MIRROR_VARIABLE)):
        return None
    root = Path(mirror).expanduser()
    if not root.is_dir():
        raise UserError(
            f"{MIRROR_VARIABLE} is {mirror}, which is not a folder. Correct or unset it."
        )
    return root


def find_folder_in_mirror(name: str) -> Path | None:
    """The mirror's folder `name`, such as `owner/model`: at its top, or one level down."""
    if (root := _mirror()) is None:
        return None
    places = (parent / name for parent in (root, *sorted(root.iterdir())))
    return next((place for place in places if place.is_dir()), None)


def find_in_mirror(file: File) -> Path | None:
    """The mirror's copy of a `url` or `pypi` file, if there is a mirror and it has one."""
    if (root := _mirror()) is None:
        return None
    # Several links to one file are one match.
    found = {path.resolve(): path for path in list_files(root) if _is_copy(path, file)}
    matches = [path for path in found.values() if path.is_file()]
    if len(matches) > 1:
        names = [str(path.relative_to(root)) for path in matches]
        raise UserError(
            f"The mirror {root} has {len(names)} files that could be {file.url or file.pypi}: "
            f"{', '.join(names)}. Say which with `name`, as in `name: {names[0]}`."
        )
    return matches[0] if matches else None


def _is_copy(path: Path, file: File) -> bool:
    if file.name:
        parts = PurePosixPath(file.name).parts
        return path.parts[-len(parts) :] == parts
    if file.url:
        return path.name == address_name(file.url)
    return _is_wheel_of(path.name, str(file.pypi))


def _is_wheel_of(filename: str, requirement: str) -> bool:
    try:
        found_name, found_version, _, _ = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return False
    name, version = requirement.split("==")
    same_version = canonicalize_version(found_version) == canonicalize_version(version)
    return found_name == canonicalize_name(name) and same_version
