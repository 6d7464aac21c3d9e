"""The container of a saved model: a ZIP file of one JSON document and numbered .npy arrays."""

import errno
import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = "groupmtl"
VERSION = 2
_DOCUMENT = "model.json"
# What zipfile, json, NumPy and the decoder raise on bytes that we did not write.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    RuntimeError,
)


class NewerFile(ValueError):
    """A sound file that needs a later release."""


def write(path: str | os.PathLike[str], document: dict[str, Any], arrays: list[np.ndarray]) -> None:
    """Write beside the target and then rename, so that a failure leaves whatever was there."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **document}, allow_nan=False)
    try:
        target = Path(os.path.realpath(path))
        _check_replaceable(target)
        _replace(target, text, arrays)
    except OSError as error:
        # Its own message would name the temporary file.
        raise OSError(error.errno, f"Cannot save: {error.strerror or error}", os.fspath(path)) from None


def _check_replaceable(target: Path) -> None:
    """A rename asks only the folder's permission, and would replace a read-only file or a device."""
    if not target.parent.is_dir():
        raise OSError(errno.ENOENT, "its folder does not exist")
    if not target.exists():
        return
    if not target.is_file():
        raise OSError(errno.EISDIR if target.is_dir() else errno.EINVAL, "it is not a regular file")
    # The superuser has access to any file, so the mode counts too.
    if not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise OSError(errno.EACCES, "the file is read-only")


def _replace(target: Path, text: str, arrays: list[np.ndarray]) -> None:
    temporary = target.with_name(f".groupmtl-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr(_DOCUMENT, text)
                for index, array in enumerate(arrays):
                    with archive.open(_member(index), "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def read(path: str | os.PathLike[str]) -> Iterator[tuple[dict[str, Any], Callable[[int], np.ndarray]]]:
    """The document and a reader of its arrays. A failure in the caller's block counts as damage too."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if (member := archive.testzip()) is not None:
                    raise ValueError(f"{member} fails its checksum")
                document = json.loads(archive.read(_DOCUMENT))
                if document["format"] != FORMAT:
                    raise ValueError(f"its format is {document['format']!r}")
                if document["version"] > VERSION:
                    raise NewerFile(
                        f"has format version {document['version']}, and this release reads up to {VERSION}"
                    )

                @cache
                def read_array(index: int) -> np.ndarray:
                    return np.lib.format.read_array(archive.open(_member(index)), allow_pickle=False)

                yield document, read_array
        except NewerFile as error:
            raise ValueError(
                f"{str(path)!r} is from a newer release: it {error}. Upgrade groupmtl."
            ) from None
        except _DAMAGE as error:
            raise ValueError(
                f"{str(path)!r} is not a saved groupmtl model, or is truncated or corrupt "
                f"({type(error).__name__}: {error})."
            ) from error


def _member(index: int) -> str:
    return f"arrays/{index}.npy"
