"""A tape on disk: JSON lines in a zstandard frame that is whole after every write.

All lines share one frame, so that an excerpt costs a reference to the result that it was cut from. Each write puts its
blocks over the frame's ending and adds a new one: an empty last block, and a skippable frame with the text's CRC-32.
"""

import os
import struct
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec
import zstandard

from reefline.errors import ReeflineError
from reefline.tape.lines import MAGIC, TAPE_VERSION, Header

encode = msgspec.json.Encoder().encode_lines
HEADER = encode([Header(TAPE_VERSION)])
_OPENING = b'{"type":"%s"' % MAGIC.encode()
_LAST_BLOCK = b"\x01\x00\x00"
_SEAL = struct.pack("<II", 0x184D2A5E, 4)
_LEVEL, _WINDOW_LOG = 7, 25


class TapeError(ReeflineError):
    """A tape cannot be read or written."""


class TapeFile:
    """Raises `OSError`. After that it is no use, but what was written before stays readable."""

    def __init__(self, path: Path, text: bytes, replace: bool) -> None:
        parameters = zstandard.ZstdCompressionParameters.from_level(_LEVEL, window_log=_WINDOW_LOG, enable_ldm=True)
        self._compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
        self._crc, self._end, self._ending = 0, 0, b""
        path.parent.mkdir(parents=True, exist_ok=True)
        if replace:
            self._replace(path.resolve(), text)
        else:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)):
                pass
            try:
                self._replace(path, text)
            except OSError:
                path.unlink()
                raise

    def write(self, text: bytes) -> None:
        blocks = self._compressor.compress(text) + self._compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        crc = zlib.crc32(text, self._crc)
        ending = _LAST_BLOCK + _SEAL + struct.pack("<I", crc)
        try:
            self._put(blocks + ending)
        except OSError:
            with suppress(OSError):
                self._file.truncate(self._end + len(self._ending))
                self._put(self._ending)
            raise
        self._crc, self._end, self._ending = crc, self._end + len(blocks), ending

    def close(self) -> None:
        with self._file:
            os.fsync(self._file.fileno())

    def _put(self, data: bytes) -> None:
        self._file.seek(self._end)
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]

    def _replace(self, path: Path, text: bytes) -> None:
        handle, name = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
        try:
            with open(handle, "wb", buffering=0) as self._file:
                self.write(text)
            os.replace(name, path)
        finally:
            Path(name).unlink(missing_ok=True)
        self._file = open(path, "r+b", buffering=0)  # noqa: SIM115


def is_tape(opening: bytes) -> bool:
    """Whether a file that begins like this is meant to be a tape."""
    return opening.removeprefix(b"\xef\xbb\xbf").startswith((zstandard.FRAME_HEADER, _OPENING))


def read(path: Path) -> tuple[bytes, bool]:
    """A tape's whole lines, and whether it was cut short. It may have been decompressed by hand."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise TapeError(f"cannot read the tape {path}: {error.strerror}") from error
    compressed = data.startswith(zstandard.FRAME_HEADER)
    text, cut = _decompress(path, data) if compressed else (data, False)
    text = text.removeprefix(b"\xef\xbb\xbf")
    if not text.strip():
        raise TapeError(f"{path} is damaged: it breaks off before its first line" if cut else f"{path} is empty")
    _check_header(path, text.partition(b"\n")[0])
    if is_text(text):
        return text, cut
    whole, _, rest = text.rpartition(b"\n")
    if cut or not _is_json(rest or b"0"):
        return whole + b"\n", True
    return text + b"\n" if rest else text, False


def is_text(tape: bytes) -> bool:
    """Whether what `read` gave has the text layout, and is not JSON lines."""
    return bool(msgspec.json.decode(tape.partition(b"\n")[0]).get("layout") == "text")


def put(path: Path, data: bytes) -> None:
    """Write beside the file, and then take its place in one step. Raises `OSError`."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, name = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with open(handle, "wb") as beside:
            beside.write(data)
            beside.flush()
            os.fsync(handle)
        os.replace(name, path)
    finally:
        Path(name).unlink(missing_ok=True)


def _decompress(path: Path, data: bytes) -> tuple[bytes, bool]:
    texts: list[bytes] = []
    while data:
        frame = zstandard.ZstdDecompressor().decompressobj()
        try:
            texts.append(frame.decompress(data))
        except zstandard.ZstdError as error:
            raise TapeError(f"{path} is damaged: {error}") from error
        if not frame.eof:
            if data[-len(_SEAL) - 4 : -4] == _SEAL and len(data) > len(_SEAL) + 4:
                raise TapeError(f"{path} is damaged: a part of it is missing")
            return b"".join(texts), True
        data = frame.unused_data
        crc = data[len(_SEAL) : len(_SEAL) + 4]
        if data.startswith(_SEAL) and len(crc) == 4 and crc != struct.pack("<I", zlib.crc32(texts[-1])):
            raise TapeError(f"{path} is damaged: its checksum does not match")
    return b"".join(texts), False


def _check_header(path: Path, line: bytes) -> None:
    fields = msgspec.json.decode(line) if _is_json(line) else None
    if not (isinstance(fields, dict) and fields.get("type") == MAGIC and isinstance(fields.get("version"), int)):
        raise TapeError(f"{path} is not a Reefline tape")
    if fields["version"] > TAPE_VERSION:
        raise TapeError(
            f"{path} is from a newer Reefline: its format is version {fields['version']}, "
            f"and this one reads up to {TAPE_VERSION}. Upgrade Reefline"
        )


def _is_json(line: bytes) -> bool:
    try:
        msgspec.json.decode(line)
    except (ValueError, RecursionError):
        return False
    return True
