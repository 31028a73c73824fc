"""The Hugging Face hub on loopback, as huggingface_hub's source describes its interface."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

SMALLEST_IN_LFS = 1 << 20


def describe(path, content):
    blob = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    item = {"type": "file", "path": path, "size": len(content), "oid": blob}
    if len(content) >= SMALLEST_IN_LFS:
        item["lfs"] = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content)}
    return item


class Hub:
    """`requests` has (path, Authorization) of each, and `sent` the bytes of each file so far.

    Set `page_size` to page listings, `cuts` to end that many downloads half way, `storage` to
    another Hub that large files are redirected to, and `token` to gate every model.
    """

    def __init__(self, handler=None):
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), handler or Handler)
        self.server.hub = self
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.revisions, self.requests, self.sent = {}, [], {}
        self.page_size, self.cuts, self.storage, self.token = 1000, 0, None, None

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()

    def add(self, name, files, branch="main", license="apache-2.0"):
        """Gives the new commit, as {sha, files, listing}."""
        listing = [describe(path, content) for path, content in files.items()]
        sha = hashlib.sha1(json.dumps(listing).encode()).hexdigest()
        commit = {"sha": sha, "files": dict(files), "listing": listing, "license": license}
        self.revisions[name, branch] = self.revisions[name, sha] = commit
        return commit


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        hub.requests.append((unquote(url.path), self.headers["Authorization"]))
        pattern = r"/(?:api/models/)?(.+?)/(revision|tree|resolve)/([^/]+)/?(.*)"
        name, kind, revision, path = map(unquote, re.fullmatch(pattern, url.path).groups())
        commit = hub.revisions.get((name, revision))
        if not commit and (name, "main") in hub.revisions:
            self.answer(404, X_Error_Code="RevisionNotFound")
        elif not commit:
            self.answer(401, X_Error_Message="Invalid username or password.")
        elif kind == "revision":
            about = {"sha": commit["sha"], "cardData": {"license": commit["license"]}}
            self.answer(
                200, json.dumps({**about, "gated": "auto" if hub.token else False}).encode()
            )
        elif kind == "tree":
            self.send_page(commit["listing"], int(parse_qs(url.query).get("cursor", [0])[0]))
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.answer(401, X_Error_Code="GatedRepo")
        elif hub.storage and len(commit["files"][path]) >= SMALLEST_IN_LFS:
            self.answer(302, Location=hub.storage.url + self.path)
        else:
            self.send_file(path, commit["files"][path])

    do_HEAD = do_GET

    def send_page(self, listing, start):
        end = start + self.server.hub.page_size
        following = f'<https://hub.invalid/x?recursive=true&cursor={end}>; rel="next"'
        link = {"Link": following} if end < len(listing) else {}
        self.answer(200, json.dumps(listing[start:end]).encode(), **link)

    def send_file(self, path, content):
        hub = self.server.hub
        start = int(re.match(r"bytes=(\d+)", self.headers["Range"] or "bytes=0")[1])
        rest = content[start:]
        headers = {"Content_Length": len(rest), "ETag": f'"{hashlib.md5(content).hexdigest()}"'}
        if start:
            headers["Content_Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        if hub.cuts and len(rest) >= SMALLEST_IN_LFS:
            hub.cuts -= 1
            rest, self.close_connection = rest[: len(rest) // 2], True
        if self.command == "GET":
            hub.sent[path] = hub.sent.get(path, 0) + len(rest)
        self.answer(206 if start else 200, rest, **headers)

    def handle(self):
        """A client may hang up once it has seen enough."""
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass
