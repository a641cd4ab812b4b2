import hashlib
import io
import os
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from seqmill.files import download


@pytest.fixture
def pack():
    """Build an archive's bytes from {name: content}. `kind` is zip, tar, tar:gz and so on."""

    def build(kind, files):
        buffer = io.BytesIO()
        if kind == "zip":
            with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
                for name, content in files.items():
                    archive.writestr(name, content)
        else:
            with tarfile.open(fileobj=buffer, mode=kind.replace("tar", "w")) as archive:
                for name, content in files.items():
                    info = tarfile.TarInfo(name)
                    info.size = len(content)
                    archive.addfile(info, io.BytesIO(content))
        return buffer.getvalue()

    return build


class Server(ThreadingHTTPServer):
    """Serves `files` on loopback. Each request first uses up one of `faults`: an HTTP status,
    the text of a Retry-After header, or `("cut", n)` to hang up after n bytes."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.faults = []
        self.headers = {}
        self.ranges = []
        self.resumes = True


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.ranges.append(self.headers["Range"])
        fault = server.faults.pop(0) if server.faults else None
        if fault and isinstance(fault, str):
            self.send_response(429)
            self.send_header("Retry-After", fault)
            self.end_headers()
            return
        if isinstance(fault, int) or self.path not in server.files:
            self.send_error(fault or 404)
            return

        body = server.files[self.path]
        tag = f'"{hashlib.sha256(body).hexdigest()}"'
        status, headers = 200, {"ETag": tag, **server.headers}
        if self.headers["Range"] and server.resumes and self.headers["If-Range"] in (tag, None):
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            status, sent = (206, f"{start}-{len(body) - 1}") if start < len(body) else (416, "*")
            headers["Content-Range"] = f"bytes {sent}/{len(body)}"
            body = body[start:]
        if self.path.endswith("/"):
            headers["Content-Type"] = "text/html"

        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: fault[1]] if fault else body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    """A server that is also pip's only index, with no mirror and no waits between attempts."""
    for name in list(os.environ):
        if name.startswith("PIP_") or name.lower().endswith("_proxy") or name == "SEQMILL_MIRROR":
            monkeypatch.delenv(name)
    with Server() as running:
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", f"{running.url}/simple")
        monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
        monkeypatch.setattr(download, "RETRY_WAITS_S", (0, 0))
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()
