"""A file as lines of text."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import CollstreamError

MAX_LINE_CHARACTERS = 8 << 20
COMPRESSIONS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}


class FileError(CollstreamError):
    def __init__(self, path: Path, line: int | None, cause: str) -> None:
        super().__init__(f"{path}, line {line}: {cause}" if line else f"{path}: {cause}")


def suffix(path: Path) -> str:
    """The extension that tells the format: `.csv` for `DATA.CSV.GZ`."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in COMPRESSIONS else name.suffix


def check_is_file(path: Path) -> None:
    if not path.is_file():
        raise FileError(path, None, "not a regular file" if path.exists() else "no such file")


class Lines:
    """A text file, which may be compressed.

    Each iteration reads the file from its start, and yields lines with their ends as written.
    """

    def __init__(self, path: Path, encoding: str, errors: str = "strict") -> None:
        check_is_file(path)
        self.path, self._encoding, self._errors = path, encoding, errors
        self.number = 0  # Of the last line yielded.
        self.share_read = 0.0

    def __iter__(self) -> Iterator[str]:
        self.number, size_bytes = 0, self.path.stat().st_size
        with self.path.open("rb") as file:
            compression = COMPRESSIONS.get(self.path.suffix.lower())
            plain = compression.open(file) if compression else file
            text = io.TextIOWrapper(plain, self._encoding, self._errors, newline="")
            try:
                while line := text.readline(MAX_LINE_CHARACTERS + 1):
                    self.number += 1
                    if len(line) > MAX_LINE_CHARACTERS:
                        raise self.error(f"a line is over {MAX_LINE_CHARACTERS:,} characters")
                    if self.number % 256 == 0:
                        self.share_read = file.tell() / size_bytes
                    yield line
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):  # Text is decoded a block ahead of the lines.
                    self.number += error.object.count(b"\n", 0, error.start) + 1
                name = self._encoding.removesuffix("-sig").upper()
                raise self.error(f"not {name} text; give its --encoding, such as cp1252 or utf-16") from None
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                cause = f"damaged or not {compression.__name__}" if compression else "cannot be read"
                raise self.error(f"{cause} ({error})") from None
        self.share_read = 1.0

    def error(self, cause: str) -> FileError:
        return FileError(self.path, self.number, cause)
