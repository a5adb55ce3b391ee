import base64
import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from support.wheels import runner_wheels


def page_folder(channel, accelerator):
    if channel == "pypi":
        return "/simple"
    return f"/whl/{accelerator}" if channel == "release" else f"/whl/{channel}/{accelerator}"


class Index:
    """PyTorch's index under /whl and PyPI under /simple, with the habits of the real ones."""

    def __init__(self):
        self.pages = {}  # path -> file name -> anchor
        self.files = {}
        self.faults = {}  # path pattern -> function of the handler; it returns False to let a request through
        self.requests = []
        self.login = None
        self.ranges = True
        self.closing = threading.Event()
        self.server = _Server(("127.0.0.1", 0), _Handler)
        self.server.index = self
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.add("pypi", *runner_wheels())

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()

    def add(self, channel, *wheels, accelerator="cpu", host=None, metadata=True, attributes=""):
        """Nightly links carry no hash. With `host`, another Index serves the files."""
        folder = page_folder(channel, accelerator)
        for wheel in wheels:
            path = f"{'/packages' if channel == 'pypi' else folder}/{wheel.filename}"
            (host or self).files[path] = wheel.data
            href = (host.url if host else "") + quote(path)
            href += "" if channel == "nightly" else f"#sha256={wheel.sha256}"
            more = attributes
            if metadata and wheel.metadata:
                (host or self).files[f"{path}.metadata"] = wheel.metadata
                digest = f"sha256={hashlib.sha256(wheel.metadata).hexdigest()}"
                more += f' data-dist-info-metadata="{digest}" data-core-metadata="{digest}"'
            anchor = f'<a href="{href}" {more}>{wheel.filename}</a><br/>'
            self.pages.setdefault(f"{folder}/{wheel.name}/", {})[wheel.filename] = anchor

    def unlist(self, channel, *wheels, accelerator="cpu"):
        """As happens to a nightly after sixty newer ones: the link goes, and the file stays."""
        for wheel in wheels:
            del self.pages[f"{page_folder(channel, accelerator)}/{wheel.name}/"][wheel.filename]

    def html(self, path):
        lines = ["<!DOCTYPE html>", "<html>", "<body>", *self.pages[path].values(), "</body>", "</html>"]
        return "\n".join([*lines, "<!--TIMESTAMP 1787351524-->"]).encode()

    def asked(self, pattern):
        return [path for path, _ in self.requests if re.search(pattern, path)]


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        pass  # clients hang up on the faults below


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        index = self.server.index
        # As a proxy, it is sent whole URLs.
        path = unquote(re.sub(r"^http://[^/]+", "", self.path))
        index.requests.append((path, self.headers))
        expected = index.login and f"Basic {base64.b64encode(index.login.encode()).decode()}"
        if expected and self.headers.get("Authorization") != expected:
            return self.reply(401)
        for pattern, fault in list(index.faults.items()):
            if re.search(pattern, path) and fault(self) is not False:
                return None
        if self.headers.get("User-Agent", "").startswith("Python-urllib"):
            return self.reply(403)
        if path in index.pages:
            return self.reply(200, index.html(path), Content_Type="text/html")
        if path in index.files:
            return self._file(index.files[path], index.ranges)
        return self.reply(403 if path.startswith("/whl") else 404)

    do_HEAD = do_GET

    def _file(self, data, ranges):
        headers = {"ETag": f'"{hash(data)}"', "Cache_Control": "max-age=86400"}
        if self.path.startswith("/packages"):  # like many mirrors, give a cache nothing to go by
            headers = {}
        elif self.headers.get("If-None-Match") == headers["ETag"]:
            return self.reply(304, **headers)
        if ranges and (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            part = data[int(span[1]) : int(span[2]) + 1]
            extent = f"bytes {span[1]}-{int(span[1]) + len(part) - 1}/{len(data)}"
            return self.reply(206, part, Content_Range=extent, **headers)
        return self.reply(200, data, **headers)


def status(code, times=None, **headers):
    """A fault that answers with this status, always or only at first."""
    left = [times]

    def fault(handler):
        if left[0] == 0:
            return False
        left[0] = left[0] and left[0] - 1
        return handler.reply(code, **headers)

    return fault


def stall(handler):
    handler.server.index.closing.wait(60)


def cut(handler):
    handler.reply(200, b"<html>", **{"Content-Length": 10_000, "Content-Type": "text/html"})
    handler.close_connection = True
