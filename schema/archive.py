"""Associated files, such as labels: a zip archive that follows the model in the same file."""

import io
from collections.abc import Mapping
from typing import Any, BinaryIO

from tflconv.schema.reader import Data, FormatError

_END_MARK, _END_SIZE, _LONGEST_COMMENT = b"PK\5\6", 22, 0xFFFF
#: How many times larger than the whole file its associated files may be, once unpacked.
_MAX_GROWTH = 32


def read_archive(data: Data) -> dict[str, bytes]:
    tail = bytes(data[-_END_SIZE - _LONGEST_COMMENT :])
    end = tail[max(tail.rfind(_END_MARK), 0) :]
    if end[:4] != _END_MARK or len(end) != _END_SIZE + int.from_bytes(end[20:22], "little"):
        return {}
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(_View(data)) as archive:
            entries = archive.infolist()
            if sum(e.file_size + e.compress_size for e in entries) > _MAX_GROWTH * len(data):
                raise FormatError("its associated files unpack to far more than its own size")
            if any(
                e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries
            ):
                raise FormatError("its associated files are compressed in an unusual way")
            # Without a limit, an entry is inflated whole before its size is looked at.
            return {e.filename: archive.open(e).read(e.file_size + 1) for e in entries}
    except (zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, EOFError, OSError) as error:
        raise FormatError("the archive of its associated files is corrupted") from error


def append_archive(files: Mapping[str, bytes], file: BinaryIO) -> None:
    """They are not compressed, since MediaPipe reads them in place."""
    import zipfile

    file.seek(0, io.SEEK_END)
    with zipfile.ZipFile(file, "w") as archive:
        for name, contents in files.items():
            with archive.open(zipfile.ZipInfo(name), "w") as entry:
                entry.write(contents)


class _View(io.RawIOBase):
    """Data as a file, without the copy that `BytesIO` makes."""

    def __init__(self, data: Data) -> None:
        self._data, self._place = data, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        place = (0, self._place, len(self._data))[whence] + offset
        if place < 0:
            raise OSError("before the start of the file")
        self._place = place
        return place

    def read(self, size: Any = -1) -> bytes:
        piece = bytes(self._data[self._place : None if size < 0 else self._place + size])
        self._place += len(piece)
        return piece
