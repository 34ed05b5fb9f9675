"""Read a FITS image's keywords, or only some of its rows, through ranged reads.

JSOC's two layouts, plain and Rice-compressed by rows, are read here; astropy reads any other.
"""

from __future__ import annotations

import contextlib
import functools
import io
import math
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flareless.errors import BadInput

MAX_SIDE = 8192
MAX_HEADER_BYTES = 1 << 20
MAX_FILE_BYTES = 600 << 20

_BLOCK = 2880
_ONES = 0xFFFFFFFF
_FIRST_READ = 24 * _BLOCK  # Holds a full disk's headers and its table of rows.
_END_CARD = re.compile(rb"(?:.{80})*?END {77}", re.DOTALL)
_STRING = re.compile(r"\s*'((?:[^']|'')*)'")
_PIXEL_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}


def _word_sum(content: Any) -> int:
    whole = len(content) // 4
    total = int(np.frombuffer(content, ">u4", whole).sum(dtype=np.uint64))
    return total + int.from_bytes(bytes(content[4 * whole :]).ljust(4, b"\0"))


@functools.lru_cache(4096)  # Most cards are the same from file to file.
def _value_of(card: str) -> tuple[str, float | None]:
    """A card's value as text, and as a number if it is a finite one."""
    quoted = _STRING.match(card)
    text = (quoted[1].replace("''", "'") if quoted else card.partition("/")[0]).strip()
    try:
        number = float(text.replace("D", "E"))
    except ValueError:
        return text, None
    return text, number if math.isfinite(number) else None


class Header:
    """Keywords, parsed only when asked for."""

    def __init__(self, cards: dict[str, str], text_of_cards: str = "") -> None:
        self.cards, self.text_of_cards = cards, text_of_cards

    @property
    def history(self) -> str:
        lines = (self.text_of_cards[at : at + 80] for at in range(0, len(self.text_of_cards), 80))
        return "".join(line[8:] for line in lines if line.startswith("HISTORY"))

    def __contains__(self, name: str) -> bool:
        return f"{name:8}=" in self.cards

    def text(self, name: str) -> str:
        return _value_of(self.cards.get(name.ljust(8) + "=", ""))[0]

    def number(self, name: str, default: float = math.nan) -> float:
        value = _value_of(self.cards.get(name.ljust(8) + "=", ""))[1]
        return default if value is None else value

    def count(self, name: str, default: int | None = None) -> int:
        value = self.number(name, math.nan if default is None else default)
        if not value >= 0 or value != int(value):
            raise BadInput(f"the header's {name} is {self.text(name) or 'missing'}")
        return int(value)


class FitsImage:
    """The first image of a file. `read(start, length)` gives the file's bytes."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        if not size:
            raise BadInput("the file is empty")
        if size > MAX_FILE_BYTES:
            raise BadInput(f"the file has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
        self._fetch, self._size, self._head = read, size, read(0, _FIRST_READ)
        if not self._head.startswith(b"SIMPLE  ="):
            raise BadInput("the file does not start as FITS; it is damaged or of another kind")
        self.header, self._start = self._header_at(0, {})
        while not self.header.count("NAXIS") and self._start < min(size, MAX_HEADER_BYTES):
            self.header, self._start = self._header_at(self._start, self.header.cards)
        self._compressed = self.header.text("ZIMAGE") == "T"
        prefix = "Z" if self._compressed else ""
        if self.header.count(f"{prefix}NAXIS") != 2 or ("TFIELDS" in self.header and not self._compressed):
            raise BadInput("the file holds no two-dimensional image")
        self.shape = (self.header.count(f"{prefix}NAXIS2"), self.header.count(f"{prefix}NAXIS1"))
        if not 0 < min(self.shape) <= max(self.shape) <= MAX_SIDE:
            raise BadInput(
                f"the header claims {self.shape[1]} × {self.shape[0]} pixels; the limit is {MAX_SIDE} a side"
            )
        self._depth = self.header.number(f"{prefix}BITPIX")
        if self._depth not in _PIXEL_TYPES or self.header.number("BITPIX") not in _PIXEL_TYPES:
            raise BadInput(f"the header's BITPIX is {self._depth}")
        self._row_bytes = self.header.count("NAXIS1") * int(abs(self.header.number("BITPIX"))) // 8
        self._length = self._row_bytes * self.header.count("NAXIS2") + self.header.count("PCOUNT", 0)

    @classmethod
    def from_bytes(cls, content: bytes) -> FitsImage:
        view = memoryview(content)
        image = cls(lambda start, length: bytes(view[start : start + length]), len(content))
        image._head = content
        return image

    def check_length(self) -> None:
        if self._start + self._length > self._size:
            raise BadInput(f"the file is cut short: {self._size:,} of {self._start + self._length:,} bytes")

    def pixels(self, rows: slice | None = None, columns: slice | None = None) -> NDArray[np.float32]:
        """Scaled pixels, with BLANK as NaN. Reading the whole image also verifies its DATASUM."""
        self.check_length()
        rows, columns = rows or slice(0, self.shape[0]), columns or slice(0, self.shape[1])
        if (rows.stop - rows.start, columns.stop - columns.start) == self.shape:
            self._check_sum()
        if not self._compressed:
            content = self._read(self._start + rows.start * self._row_bytes, (rows.stop - rows.start) * self._row_bytes)
            raw = np.frombuffer(content, _PIXEL_TYPES[int(self._depth)]).reshape(-1, self.shape[1])[:, columns]
        elif self._rice_settings:
            raw = self._rice_rows(rows, columns, *self._rice_settings)
        else:
            raw = self._by_astropy[rows, columns]
        return self._scaled(raw)

    def _scaled(self, raw: NDArray[Any]) -> NDArray[np.float32]:
        from flareless.fits import scaling

        blank = self.header.number("BLANK", self.header.number("ZBLANK"))
        blank = blank if self._depth > 0 else math.nan  # BLANK means nothing on floats.
        return scaling.scaled(raw, self.header.number("BSCALE", 1), self.header.number("BZERO", 0), blank)

    def _read(self, start: int, length: int) -> Any:
        if start + length <= len(self._head):
            return memoryview(self._head)[start : start + length]
        content = self._fetch(start, length)
        if len(content) < length:
            raise BadInput("the file is cut short")
        return content

    def _header_at(self, start: int, inherited: dict[str, str]) -> tuple[Header, int]:
        while True:
            found = _END_CARD.match(self._head, start, MAX_HEADER_BYTES)
            if found:
                break
            more = self._fetch(len(self._head), len(self._head)) if len(self._head) < MAX_HEADER_BYTES else b""
            if not more:
                raise BadInput("the header has no end; the file is cut short or damaged")
            self._head += more
        text, self._header_start = found[0].decode("latin-1"), start
        cards = {text[at : at + 9]: text[at + 9 : at + 80] for at in range(0, len(text), 80)}
        inherited = {name: value for name, value in inherited.items() if name not in ("DATASUM =", "CHECKSUM=")}
        return Header(inherited | cards, text), -(-found.end() // _BLOCK) * _BLOCK

    def _check_sum(self) -> None:
        if not self.header.text("DATASUM").isdecimal():
            return
        stated = int(self.header.text("DATASUM"))
        if "CHECKSUM" in self.header and (_word_sum(self._head[self._header_start : self._start]) + stated) % _ONES:
            return  # astropy, for one, rewrites a file and leaves its sums as they were.
        if (_word_sum(self._read(self._start, self._length)) - stated) % _ONES:
            raise BadInput("the pixels do not match DATASUM: the file is damaged, or was edited without new checksums")

    @functools.cached_property
    def _rice_settings(self) -> tuple[int, int] | None:
        """Bytes per pixel and pixels per block, if this is JSOC's layout."""
        header = self.header
        settings = {header.text(f"ZNAME{n}"): header.count(f"ZVAL{n}", 0) for n in (1, 2)}
        bytes_per_pixel, block = settings.get("BYTEPIX", 4), settings.get("BLOCKSIZE", 32)
        by_rows = (header.count("ZTILE2", 1), header.count("ZTILE1", self.shape[1])) == (1, self.shape[1])
        plain_table = (self._row_bytes, header.count("NAXIS2")) == (8, self.shape[0]) and "THEAP" not in header
        usual = header.text("ZCMPTYPE") == "RICE_1" and self._depth == 8 * bytes_per_pixel <= 32 and 0 < block <= 64
        return (bytes_per_pixel, block) if by_rows and plain_table and usual else None

    def _rice_rows(self, rows: slice, columns: slice, bytes_per_pixel: int, block: int) -> NDArray[Any]:
        from flareless.fits import rice

        table = np.frombuffer(self._read(self._start, 8 * self.shape[0]), ">u4").reshape(-1, 2)[rows]
        lengths, starts = np.ascontiguousarray(table.T, np.int64)
        first, last = int(starts.min()), int((starts + lengths).max())
        if last > self.header.count("PCOUNT", 0):
            raise BadInput("the table of compressed rows is damaged")
        heap = self._read(self._start + 8 * self.shape[0] + first, last - first)
        raw, damaged = rice.decode(heap, starts - first, lengths, self.shape[1], columns, bytes_per_pixel, block)
        if damaged >= 0:
            raise BadInput(f"compressed row {rows.start + damaged + 1} is damaged")
        return raw

    @functools.cached_property
    def _by_astropy(self) -> NDArray[Any]:
        from astropy.io import fits

        content = io.BytesIO(self._read(0, self._size))
        with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as stack:
            try:
                hdus = stack.enter_context(fits.open(content, do_not_scale_image_data=True, ignore_blank=True))
                return np.asarray(next(hdu for hdu in hdus if isinstance(hdu, fits.CompImageHDU)).data)
            except Exception as error:  # Its decoders share no base class.
                raise BadInput(f"the pixels cannot be decompressed: {error}") from error
