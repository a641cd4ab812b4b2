"""A Python that has already imported Snakemake, torch and MLflow, for tests of real commands.

Those imports are most of what a tiny job costs. So a server makes them once, and forks for each
program. seqmill itself is imported anew each time, from that program's PYTHONPATH.

`python preloaded.py <folder>` writes stand-ins for `python`, `snakemake` and `seqmill` into
the folder. A stand-in hands its arguments, environment, streams and process group to the fork,
passes signals on, and ends as the fork does. The fork's `sys.executable` is a stand-in too, so its
jobs start in the same way.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

LIBRARIES = (
    *("snakemake.cli", "torch._dynamo", "torch.distributed.run", "mlflow"),
    *("msgspec", "regex", "ruamel.yaml", "sentencepiece", "soundfile", "typer"),
)
STREAMS = (0, 1, 2)


def stand_in(path):
    name, arguments = Path(path).name, sys.argv[1:]
    argv = [each for each in arguments if each != "-P"]
    if name != "python":
        argv = [str(Path(sys.executable).with_name(name)), *arguments]
    # torchrun's processes watch their parent, which a fork's would not be.
    elif argv[:1] != ["-m"] or argv[1] == "seqmill.engine.runner.torchrun":
        os.execv(sys.executable, [sys.executable, *arguments])
    request = {"argv": argv, "env": dict(os.environ), "cwd": str(Path.cwd()), "group": os.getpgrp()}
    server = socket.socket(socket.AF_UNIX)
    server.connect(str(Path(path).with_name("socket")))
    socket.send_fds(server, [b"\n"], STREAMS)
    server.sendall(json.dumps(request).encode() + b"\n")
    answers = server.makefile()
    fork, servers_group = map(int, answers.readline().split())
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: os.kill(fork, number))
    # Or a signal to the group would reach the fork twice. In a new session, the fork is not in it.
    with suppress(PermissionError):
        os.setpgid(0, servers_group)
    status = int(answers.readline())
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler.
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def serve(folder):
    """Returns only in a fork, with its `sys.argv`. The server ends when its input does."""
    for name in ("python", "snakemake", "seqmill"):
        code = f"import runpy\nrunpy.run_path({__file__!r})['stand_in'](__file__)"
        (folder / name).write_text(f"#!{sys.executable} -IS\n{code}\n", encoding="utf-8")
        (folder / name).chmod(0o755)
    listener = socket.create_server(str(folder / "socket"), family=socket.AF_UNIX)
    gc.disable()
    for name in LIBRARIES:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    print("ready", flush=True)
    while True:
        client, _ = listener.accept()
        if not (watcher := os.fork()):
            break
        threading.Thread(target=os.waitpid, args=(watcher, 0), daemon=True).start()
        client.close()
    listener.close()
    _, streams, *_ = socket.recv_fds(client, 1, len(STREAMS))
    with client.makefile() as lines:
        request = json.loads(lines.readline())
    if fork := os.fork():
        for stream in streams:
            os.close(stream)
        watch(fork, client)
    become(request, streams, client)
    sys.executable = str(folder / "python")
    return request["argv"]


def watch(fork, client):
    """Tell the stand-in how the fork ends, or kill the fork if the stand-in is killed."""

    def kill_without_client():
        with suppress(OSError):
            client.recv(1)
        os.kill(fork, signal.SIGKILL)

    threading.Thread(target=kill_without_client, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
    with suppress(OSError):
        client.sendall(f"{status}\n".encode())
    os._exit(0)


def become(request, streams, client):
    servers_group = os.getpgrp()
    try:
        os.setpgid(0, request["group"])
    except PermissionError:
        os.setsid()
    client.sendall(f"{os.getpid()} {servers_group}\n".encode())
    client.close()
    for stream, number in zip(streams, STREAMS, strict=True):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.modules.pop("sitecustomize", None)
    with suppress(ModuleNotFoundError):
        importlib.import_module("sitecustomize")


if __name__ == "__main__":
    sys.argv = serve(Path(sys.argv[1]))
    if sys.argv[0] == "-m":
        del sys.argv[0]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")
