"""As much of the Hugging Face Hub as a download needs, on loopback, and the ways in which it can be down."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub(ThreadingHTTPServer):
    """Every repository holds `files`. A `state` that is a number is the status of every reply."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.state, self.paths = files, "up", []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    @property
    def commit(self):
        return hashlib.sha1(repr(self.files).encode()).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.paths.append(path)
        if hub.state == "hanging" or (hub.state == "hanging on listings" and "/tree/" in path):
            hub.closing.wait()
        elif hub.state == "failing":
            self._reply(503, b"")
        elif isinstance(hub.state, int):
            self._reply(hub.state, b"")
        elif hub.state == "a login page":
            self._reply(200, b"<html>Sign in</html>")
        elif "/absent" in path:
            self._reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif "/tree/" in path:
            listed = [{"type": "file", "path": n, "size": len(b), "oid": _etag(b)} for n, b in hub.files.items()]
            self._reply(200, json.dumps(listed).encode())
        elif "/resolve/" in path:
            content = hub.files[path.rpartition("/")[2]]
            self._reply(200, content, {"X-Repo-Commit": hub.commit, "ETag": _etag(content)})
        else:
            self._reply(200, json.dumps({"id": "lab/model", "sha": hub.commit}).encode())

    do_HEAD = do_GET

    def _reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _etag(content):
    return hashlib.sha1(content).hexdigest()


@contextmanager
def stand_in_hub(files):
    with Hub(files) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        try:
            yield hub
        finally:
            hub.closing.set()
            hub.shutdown()
