"""Tiny conda packages, channels that hold them, and a file server on loopback."""

import base64
import hashlib
import io
import json
import ssl
import subprocess
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class FileServer:
    """Serves a folder at `url`, and notes each path in `requests`.

    With a `token`, it must come as the password of Basic authentication or, as conda sends it, in
    /t/TOKEN/ before the path. With `tls`, the certificate to trust is in `ca_file`. `before`
    maps the end of a path to a function that is called before it is served.
    """

    def __init__(self, folder, token=None, tls=False):
        folder.mkdir(parents=True, exist_ok=True)
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.server.token = token
        self.server.before = self.before = {}
        self.server.requests = self.requests = []
        self.host = f"127.0.0.1:{self.server.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        if tls:
            self.ca_file, ca_key = certify(folder.with_name(f"{folder.name}-ca"))
            certificate, key = certify(
                folder,
                *["-CA", self.ca_file, "-CAkey", ca_key],
                *["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"],
            )
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, key)
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()


def certify(stem, *options):
    """Gives the paths of a new certificate and its key."""
    certificate, key = stem.with_suffix(".pem"), stem.with_suffix(".key")
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key]
    command += ["-subj", f"/CN={stem.name}", "-out", certificate, *options]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


class Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        self.server.requests.append(self.path)
        for ending, action in self.server.before.items():
            if self.path.endswith(ending):
                action()
        if self.is_authorised():
            return super().send_head()
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="test"')
        self.send_header("Content-Length", "0")
        self.end_headers()
        return None

    def is_authorised(self):
        token = self.server.token
        if token and self.path.startswith(f"/t/{token}/"):
            self.path = self.path.removeprefix(f"/t/{token}")
            return True
        basic = self.headers.get("Authorization", "").removeprefix("Basic ")
        return not token or base64.b64decode(basic).decode().partition(":")[2] == token

    def log_message(self, *_):
        pass


class Channel:
    """A conda channel in a folder."""

    def __init__(self, folder):
        self.folder = folder
        self.records = {"linux-64": {}, "linux-aarch64": {}, "noarch": {}}
        self.write_index()

    def add(self, name, version="1.0", build="0", files=None, padding=0, **fields):
        """Adds a package, and gives its record. `fields` are those of index.json, as `depends`.

        Unless `files` maps paths to content, it holds share/NAME, which says "VERSION BUILD".
        `padding` makes the archive that much larger, at no cost in compression.
        """
        subdir = fields.get("subdir", "noarch" if "noarch" in fields else "linux-64")
        index = {"name": name, "version": version, "build": build, "subdir": subdir}
        index |= {"build_number": 0, "depends": [], **fields}
        files = {f"share/{name}": f"{version} {build}\n"} if files is None else files
        filename = f"{name}-{version}-{build}.tar.bz2"
        archive = pack(index, {path: as_bytes(text) for path, text in files.items()})
        archive += bytes(padding)
        (self.folder / subdir / filename).write_bytes(archive)
        self.records[subdir][filename] = {
            **index,
            "size": len(archive),
            "md5": hashlib.md5(archive).hexdigest(),
            "sha256": hashlib.sha256(archive).hexdigest(),
        }
        self.write_index()
        return self.records[subdir][filename]

    def withdraw(self, filename):
        for subdir, records in self.records.items():
            if records.pop(filename, None):
                (self.folder / subdir / filename).unlink()
        self.write_index()

    def write_index(self):
        for subdir, records in self.records.items():
            (self.folder / subdir).mkdir(parents=True, exist_ok=True)
            index = {"info": {"subdir": subdir}, "packages": records, "packages.conda": {}}
            (self.folder / subdir / "repodata.json").write_text(json.dumps(index))


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def pack(index, files):
    paths = [
        {
            "_path": path,
            "path_type": "hardlink",
            "sha256": hashlib.sha256(data).hexdigest(),
            "size_in_bytes": len(data),
        }
        for path, data in files.items()
    ]
    info = {"info/index.json": index, "info/paths.json": {"paths": paths, "paths_version": 1}}
    members = {path: json.dumps(value).encode() for path, value in info.items()} | files
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:bz2") as tar:
        for path, data in members.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(data), 0o755 if path.startswith("bin/") else 0o644
            tar.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()
