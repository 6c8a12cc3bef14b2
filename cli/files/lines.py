"""A file as lines of text."""

import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from ...errors import CollstreamError

MAX_LINE_CHARACTERS = 8 << 20


class FileError(CollstreamError):
    def __init__(self, path: Path, line: int | None, cause: str) -> None:
        super().__init__(f"{path}, line {line}: {cause}" if line else f"{path}: {cause}")


def suffix(path: Path) -> str:
    """The extension that tells the format: `.csv` for `DATA.CSV.GZ`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


class Lines:
    """Each iteration reads the file from its start, and yields lines with their ends as written."""

    def __init__(self, path: Path, encoding: str, errors: str = "strict") -> None:
        if not path.is_file():
            raise FileError(path, None, "not a regular file" if path.exists() else "no such file")
        self.path, self._encoding, self._errors = path, encoding, errors
        self.number = 0  # Of the last line yielded.
        self.share_read = 0.0

    def __iter__(self) -> Iterator[str]:
        self.number, size_bytes = 0, self.path.stat().st_size
        with self.path.open("rb") as file:
            plain = gzip.GzipFile(fileobj=file) if self.path.suffix.lower() == ".gz" else file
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
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise self.error(f"damaged or not gzip ({error})") from None
        self.share_read = 1.0

    def error(self, cause: str) -> FileError:
        return FileError(self.path, self.number, cause)
