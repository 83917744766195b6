"""What users are told when something goes wrong."""

import contextlib
import re
import sys
import warnings
from collections.abc import Iterator

# PyTorch on a CPU, CUDA's libraries, OpenCV and the system have no class of error for it.
_OUT_OF_MEMORY = re.compile(
    r"(can't|cannot|failed to) allocate|out of memory|alloc(ation)?_failed|bad_alloc", re.IGNORECASE
)
_WAYS_TO_USE_LESS = {
    "train": ", or lower SOLVER.IMS_PER_BATCH or INPUT.CROP.SIZE. --resume continues a saved run",
    "predict": ", or add --opts TEST.MODE slide",
}
# Control characters but for tab and line feed, and the stand-ins for a file name's stray bytes
_UNPRINTABLE = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\ud800-\udfff\ufffe\uffff]")


class UserError(Exception):
    """A mistake in the user's files or settings. Commands print it without a traceback."""


def printable(text: str) -> str:
    """The text with escapes such as \\x1b in place of what a terminal would obey."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def first_line(error: object) -> str:
    """A library's error, short enough for a message."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


@contextlib.contextmanager
def plain_messages(command: str) -> Iterator[None]:
    """Hide libraries' warnings, and turn a full memory into a UserError."""
    with warnings.catch_warnings():
        if not sys.warnoptions:
            # NumPy's overflows and empty means. Its own errstate would cover only this thread.
            warnings.simplefilter("ignore", RuntimeWarning)
        try:
            yield
        except Exception as error:
            typed = isinstance(error, MemoryError)
            if isinstance(error, UserError) or not (typed or _OUT_OF_MEMORY.search(str(error))):
                raise
            device = "GPU" if re.search("CUDA|CUBLAS|CUDNN|HIP", str(error)) else "machine"
            raise UserError(
                f"The {device} ran out of memory. Close other programs that use it"
                f"{_WAYS_TO_USE_LESS.get(command, '')}."
            ) from error
