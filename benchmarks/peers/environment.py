"""The peers' virtual environment, built on first use."""

import subprocess
import sys
import venv
from pathlib import Path

import torch

FOLDER = Path(".venv-peers")
# eole imports aiohttp without declaring it.
PACKAGES = [f"torch=={torch.__version__.partition('+')[0]}", "eole==0.6.4", "aiohttp"]


def peer_python() -> Path:
    python, installed = FOLDER / "bin" / "python", FOLDER / "installed"
    if not installed.exists():
        print(f"Installing {', '.join(PACKAGES)} into {FOLDER}", flush=True)
        venv.create(FOLDER, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PACKAGES], check=True)
        installed.touch()
    return python


def add_to_path(name: str, *requirements: str) -> None:
    """Make importable a peer that can run in the benchmark's process, on its torch. The peer's
    dependencies are left out."""
    target = FOLDER / name
    if not target.exists():
        print(f"Installing {' '.join(requirements)} into {target}", flush=True)
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*install, "--target", target, *requirements], check=True)
    sys.path.append(str(target))
