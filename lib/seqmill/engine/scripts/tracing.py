"""Finds every file that a step opens, in any language, by running it under strace."""

import os
import re
import shutil
import stat
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from seqmill.engine.store.opened.files import is_users, library_folders
from seqmill.engine.store.opened.mentions import SCRIPT_SUFFIXES, texts_in
from seqmill.engine.store.opened.observer import Observer

# With -D the command stays our own child, with its own exit status. -y shows the path behind each
# file descriptor, and -xx writes all text in hexadecimal, so that no name needs quoting.
_OPTIONS = ("-D", "-f", "-qq", "-y", "-xx", "-e", "signal=none", "-e", "trace=file,getdents64")
_FASTER = "--seccomp-bpf"  # Since strace 5.3. It stops the command only at these calls.

_CALL = re.compile(r"(\d+) +(\w+)")
_TEXT = r"(?:\\x[0-9a-f]{2})*"
_PATH = re.compile(rf'(?:(AT_FDCWD|\d+)<({_TEXT})>, )?"({_TEXT})"')
_DESCRIPTOR = re.compile(rf"\d+<({_TEXT})>")
_OPENED = re.compile(rf"= \d+<({_TEXT})>")
_WRITES = re.compile("rename|unlink|rmdir|mkdir|creat|truncate|mknod")


class Access(NamedTuple):
    call: str
    path: Path
    may_write: bool = False


def tracer() -> list[str] | None:
    """The words that start strace, or None if it is missing or the system forbids it."""
    for words in (["strace", *_OPTIONS, _FASTER], ["strace", *_OPTIONS]):
        if shutil.which("strace"):
            probe = subprocess.run([*words, "true"], capture_output=True, check=False)
            if b"execve(" in probe.stderr:
                return words
    return None


def read_trace(trace: Path) -> list[Access]:
    return list(dict.fromkeys(_accesses(trace)))


def needs_privileges(accesses: list[Access]) -> bool:
    """Whether the command started a setuid program, such as an older Singularity. Under a tracer,
    those do not get their rights."""
    for call, path, _ in accesses:
        with suppress(OSError):
            if call.startswith("exec") and path.stat().st_mode & stat.S_ISUID:
                return True
    return False


def report_accesses(accesses: list[Access], observer: Observer) -> None:
    for _, path, may_write in accesses:
        if may_write and observer.has_changed(path):
            observer.wrote(path)
    for call, path, _ in accesses:
        if call == "getdents64":
            observer.listed(path)
        elif call.startswith(("open", "exec", "link")):
            observer.check_is_an_input(path)
            observer.read(path)
        else:
            observer.looked_for(path)
    read = {path for call, path, _ in accesses if call.startswith("open")}
    for script in (path for path in read if path.suffix in SCRIPT_SUFFIXES and is_users(path)):
        observer.mentioned(texts_in(script))


def left_behind(accesses: list[Access], copies: Mapping[Path, Path]) -> str | None:
    """A script runs from a copy, so it may look in vain for a file beside itself. If it did, what
    to tell the user."""
    beside: dict[Path, Path] = {}  # The user's folder behind each folder of the copy.
    for original, copy in copies.items():
        for folder, above in zip(copy.parents, original.parents, strict=False):
            beside[folder] = above
            if folder.parts[-3:-1] == ("store", "code"):
                break
    for path in dict.fromkeys(Path(os.path.normpath(each.path)) for each in accesses):
        for copy in beside.keys() & path.parents:
            original = beside[copy] / path.relative_to(copy)
            is_missed = os.path.exists(original) and not os.path.exists(path)  # noqa: PTH110
            if is_missed and is_users(original) and "__pycache__" not in path.parts:
                return (
                    f"looks for {os.path.relpath(original)} beside its script, which runs from a "
                    "copy. List that in the step's `code`."
                )
    return None


def _calls(trace: Path) -> Iterator[tuple[str, str, str]]:
    """The process, name and line of each call. strace breaks a line if another process gets in."""
    begun: dict[str, str] = {}
    with trace.open(encoding="ascii", errors="replace") as lines:
        for line in lines:
            process = line.partition(" ")[0]
            if "<unfinished" in line:
                begun[process] = line
            elif found := _CALL.match(line := begun.pop(process, "") + line):
                yield process, found[2], line


def _accesses(trace: Path) -> Iterator[Access]:
    folders: dict[str, Path] = {}  # The working directory of each process.
    latest = Path.cwd()
    # Nearly all calls are about libraries, tens of thousands for torch alone. Skip those early.
    libraries = "|".join(_encoded(folder) for folder in library_folders(latest))
    is_about_a_library = re.compile(rf'[^"]*"(?:{libraries})').match
    for process, call, line in _calls(trace):
        if call.startswith(("open", "newfstat", "stat", "access")) and is_about_a_library(line):
            continue
        if call == "getdents64":
            yield from (Access(call, _decoded(each)) for each in _DESCRIPTOR.findall(line))
            continue
        texts, has_failed = _PATH.findall(line), " = -1 " in line
        if call in ("getcwd", "readlink", "readlinkat") or call.startswith("exec"):
            texts = texts[: call != "getcwd"]  # The others are results or arguments.
        writes = bool(_WRITES.match(call) or re.search("O_(WRONLY|RDWR)", line)) and not has_failed
        for number, (descriptor, base, name) in enumerate(texts):
            if descriptor == "AT_FDCWD":
                folders[process] = latest = _decoded(base)
            # A new process is taken to start where the one before it was.
            path = (_decoded(base) if base else folders.setdefault(process, latest)) / _decoded(
                name
            )
            if call == "chdir" and not has_failed:
                folders[process] = latest = path.resolve()
            is_new_link = "link" in call and number == 1 and not has_failed
            if name:
                yield Access(call, path, writes or is_new_link)
        # Where the path has led. A link on the way may be the step's own, and gone by now.
        yield from (Access(call, _decoded(each), writes) for each in _OPENED.findall(line))


def _encoded(text: str) -> str:
    """A pattern for the text as strace writes it."""
    return "".join(rf"\\x{byte:02x}" for byte in os.fsencode(text))


def _decoded(text: str) -> Path:
    return Path(os.fsdecode(bytes.fromhex(text.replace("\\x", ""))))
