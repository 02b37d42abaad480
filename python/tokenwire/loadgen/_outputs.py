"""The files of a run: checked before it, and written whole or not at all."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenwire._calls.extras import require_extra
from tokenwire.protocol import CalibrationResults, LoadgenResults

FilePath = str | os.PathLike[str]

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


class Outputs:
    def __init__(self, output: FilePath | None, plot: FilePath | None) -> None:
        self._output = None if output is None else Path(output)
        self._plot = None if plot is None else Path(plot)
        if self._plot:
            if self._plot.suffix.lower() not in _PLOT_SUFFIXES:
                raise ValueError(f"the plot's name must end in .png, .svg or .pdf: {self._plot}")
            if self._output and os.path.realpath(self._output) == os.path.realpath(self._plot):
                raise ValueError(f"the output and the plot are the same file: {self._plot}")
            require_extra("loadgen", "matplotlib")
        for path in filter(None, (self._output, self._plot)):
            _check_writable(path)

    def write(self, results: LoadgenResults | CalibrationResults, model: str) -> None:
        if self._output:
            _write(self._output, results.to_json() + b"\n")
        if self._plot:
            from tokenwire.loadgen._plot import draw

            _write(self._plot, draw(results, model, self._plot.suffix[1:].lower()))


def _check_writable(path: Path) -> None:
    with _blaming(path):
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if path.exists() and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if not _is_device(path):
            with _draft_beside(Path(os.path.realpath(path))) as draft:
                draft.touch(exist_ok=False)


def _write(path: Path, data: bytes) -> None:
    with _blaming(path):
        if _is_device(path):
            path.write_bytes(data)
            return
        target = Path(os.path.realpath(path))
        with _draft_beside(target) as draft:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)


def _is_device(path: Path) -> bool:
    """A pipe or a device must be written to, not replaced."""
    return path.exists() and not path.is_file()


@contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    draft = target.with_name(f".tokenwire-{os.urandom(8).hex()}.tmp")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Errors name the caller's file, not its draft."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
