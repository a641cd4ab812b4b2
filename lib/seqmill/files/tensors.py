"""Tensors in safetensors files."""

import errno
import os
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from seqmill.files.atomic import replacing


def save_tensors(path: Path, tensors: dict[str, Tensor], note: str | None = None) -> None:
    """Write a safetensors file atomically, with `note` in its metadata."""
    on_cpu = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path, durable=True) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode
        try:
            save_file(on_cpu, temporary, None if note is None else {"seqmill": note})
        except SafetensorError as error:
            for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                if f"os error {code})" in str(error):
                    raise OSError(code, os.strerror(code), str(path)) from None
            raise
        temporary.chmod(mode)  # safetensors makes its files private, whatever the umask.
