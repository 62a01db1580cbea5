"""The calibration file: a zip of a JSON manifest and .npy arrays. Loading runs no code from it.

A stored class is a frozen dataclass whose fields are None, flags, numbers, text, fractions, arrays,
tuples of these, or other stored classes. Its stored name and its field names are the file format:
renaming one, or changing its meaning, needs a new FORMAT_VERSION and a migration.
"""

import dataclasses
import hashlib
import io
import json
import math
import zipfile
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import IO, Any, TypeVar

import numpy as np

from pivotry.errors import InputError

FORMAT = "pivotry calibration"
FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 4 * 2**30
_MAX_MANIFEST_BYTES = 256 * 2**20

_Class = TypeVar("_Class", bound=type)
_Content = TypeVar("_Content")
_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}


def stored(name: str) -> Callable[[_Class], _Class]:
    """Allow a dataclass in calibration files, under this name."""

    def register(cls: _Class) -> _Class:
        _CLASSES[name], _NAMES[cls] = cls, name
        return cls

    return register


def pack(content: object) -> bytes:
    arrays: list[bytes] = []
    encoded = _encode(content, arrays)
    if sum(map(len, arrays)) > MAX_UNPACKED_BYTES - _MAX_MANIFEST_BYTES:
        raise InputError(
            "The calibration is too large to store. Use fewer rows or a smaller model."
        )
    manifest = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "arrays": len(arrays),
        "checksum": _checksum(encoded, arrays),
        "content": encoded,
    }
    members = {"manifest.json": json.dumps(manifest, indent=1).encode()}
    members |= {f"{index}.npy": array for index, array in enumerate(arrays)}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            # A bare ZipInfo has a fixed date, so that the same input gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()


def read(file: IO[bytes], kind: type[_Content]) -> _Content:
    try:
        with zipfile.ZipFile(file) as archive:
            content = _read_archive(archive)
        if not isinstance(content, kind):
            raise TypeError(kind)
        return content
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Damage can surface as nearly any error of zipfile, zlib or json.
        raise InputError(
            "this is not a calibration file, or it is damaged. `conformal calibrate` makes one."
        ) from error


def _read_archive(archive: zipfile.ZipFile) -> object:
    unpacked = sum(member.file_size for member in archive.infolist())
    if (
        unpacked > MAX_UNPACKED_BYTES
        or archive.getinfo("manifest.json").file_size > _MAX_MANIFEST_BYTES
    ):
        raise InputError("it unpacks to more than the limit of 4 GiB, or 256 MiB of manifest.")
    manifest = json.loads(_member(archive, "manifest.json"))
    if manifest["format"] != FORMAT:
        raise ValueError("another format")
    if manifest["version"] > FORMAT_VERSION:
        raise InputError(
            f"it has format version {manifest['version']}, and this pivotry reads up to "
            f"{FORMAT_VERSION}. Upgrade pivotry."
        )
    arrays = [_member(archive, f"{index}.npy") for index in range(manifest["arrays"])]
    if manifest["checksum"] != _checksum(manifest["content"], arrays):
        raise InputError("it was edited or damaged after it was made. Calibrate again.")
    return _decode(manifest["content"], arrays)


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size)  # Never unpacks more than it declares.


def _checksum(content: Any, arrays: Sequence[bytes]) -> str:
    digest = hashlib.sha256(json.dumps(content).encode())
    for array in arrays:
        digest.update(array)
    return digest.hexdigest()


def _encode(value: Any, arrays: list[bytes]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Fraction):
        return {"fraction": [value.numerator, value.denominator]}
    if isinstance(value, tuple):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, np.ndarray):
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        arrays.append(buffer.getvalue())
        return {"array": len(arrays) - 1}
    fields = {f.name: _encode(getattr(value, f.name), arrays) for f in dataclasses.fields(value)}
    return {"type": _NAMES[type(value)], "fields": fields}


def _decode(value: Any, arrays: Sequence[bytes]) -> Any:
    match value:
        case list():
            return tuple(_decode(item, arrays) for item in value)
        case {"float": text}:
            return float(text)
        case {"fraction": [numerator, denominator]}:
            return Fraction(numerator, denominator)
        case {"array": index}:
            return np.load(io.BytesIO(arrays[index]), allow_pickle=False)
        case {"type": name, "fields": fields}:
            return _CLASSES[name](**{key: _decode(item, arrays) for key, item in fields.items()})
    return value
