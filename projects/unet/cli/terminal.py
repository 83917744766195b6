"""What a command's user is spared: libraries' warnings, and the traceback of a full memory."""

import contextlib
import re
import sys
import warnings
from collections.abc import Iterator

import torch

from ..errors import UserError

# PyTorch on a CPU, CUDA's libraries, OpenCV and the system have no class of error for it.
_OUT_OF_MEMORY = re.compile(
    r"(can't|cannot|failed to) allocate|out of memory|alloc(ation)?_failed|bad_alloc", re.IGNORECASE
)
_SMALLER = {
    "train": ", or lower SOLVER.IMS_PER_BATCH or INPUT.CROP.SIZE. --resume continues a saved run",
    "predict": ", or add --opts TEST.MODE slide",
}


@contextlib.contextmanager
def plain_messages(command: str) -> Iterator[None]:
    with warnings.catch_warnings():
        if not sys.warnoptions:
            # NumPy's overflows and empty means. Its own errstate would cover only this thread.
            warnings.simplefilter("ignore", RuntimeWarning)
        try:
            yield
        except Exception as error:
            typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
            if isinstance(error, UserError) or not (typed or _OUT_OF_MEMORY.search(str(error))):
                raise
            device = "GPU" if re.search("CUDA|CUBLAS|CUDNN|HIP", str(error)) else "machine"
            raise UserError(
                f"The {device} ran out of memory. Close other programs that use it"
                f"{_SMALLER.get(command, '')}."
            ) from error
