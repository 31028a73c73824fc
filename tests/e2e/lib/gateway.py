"""Imitates hosted registries: a server in front of docker-registry that adds quirks and faults.

`Quirks` are what a registry always does, and HOSTED has those reported of each real one. A fault is
a rule, given to Gateway.on().
"""

import base64
import hashlib
import http.client
import json
import re
import secrets
import socket
import threading
from collections import namedtuple
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

MIB = 1 << 20

Request = namedtuple("Request", "method path headers body")
# An answer whose Content-Length promises more than its body has is cut off, or else `stalls`.
Answer = namedtuple("Answer", "status headers body stalls", defaults=({}, b"", False))
HANG_UP = Answer(0)
STALL = Answer(0, stalls=True)


@dataclass
class Quirks:
    auth: str = ""  # or "basic", or "bearer", which lets anyone pull
    realm: str = "/token"
    service: str = "the, service"
    realm_after_expiry: str = ""  # named to those who bring a stale token; it does not work
    oauth: bool = True  # whether the realm takes a POST
    first_scope_only: bool = False
    expired_status: int = 401  # for a wrong password, under "basic"
    hiding_status: int = 0  # for the anonymous, who are then challenged at /v2/ alone
    html_errors: bool = False
    headers: tuple = ()  # added to each manifest

    storage_host: bool = False  # blobs come from another port, by a link that works once
    ranges: bool = True
    tags_per_page: int = 0
    tag_links: bool = True

    strict_uploads: bool = False  # and manifests, as the specification has them; the rest need this
    repositories: tuple = ()  # if any, no other can be pushed to
    mount_status: int = 0  # in place of mounting
    second_chunk_status: int = 0  # where a blob must come in one piece
    smallest_chunk: int = 0
    largest_chunk: int = 0
    stale_range: bool = False  # PATCH answers 201, and Range stays at the first chunk

    largest_request: int = 0  # of a proxy in front, which does not wait for the body


def hosted(auth="bearer", **quirks):
    return Quirks(auth, strict_uploads=True, **quirks)


# Sizes are scaled down, so that a layer of 3 MB meets them.
HOSTED = {
    "docker-hub": hosted(
        storage_host=True, mount_status=401, headers=(("RateLimit-Remaining", "76;w=21600"),)
    ),
    "ghcr": hosted(storage_host=True, largest_chunk=MIB, tags_per_page=100),
    "ecr": hosted(
        "basic", expired_status=403, storage_host=True, stale_range=True, mount_status=202
    ),
    "artifact-registry": hosted(storage_host=True, second_chunk_status=405, oauth=False),
    "nvcr": hosted(realm="/proxy_auth", service="", realm_after_expiry="/authn", html_errors=True),
    "cloudflare": hosted("basic", largest_request=MIB, html_errors=True),
    "minimal": hosted(first_scope_only=True, ranges=False, tags_per_page=1000, tag_links=False),
}


def basic(user, password):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def json_answer(value, status=200, headers=None):
    return Answer(status, headers or {}, json.dumps(value).encode())


def refusal(status, code, message=""):
    return json_answer({"errors": [{"code": code, "message": message}]}, status)


def query_of(request):
    return {name: values[0] for name, values in parse_qs(urlsplit(request.path).query).items()}


def repository_of(request):
    return re.match("/v2/(.*?)(/(blobs|manifests|tags|referrers)/|$)", request.path)[1]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        gateway = self.server.gateway
        request = Request(self.command, self.path, self.headers, None)
        answer = gateway.answer_early(request)
        if not answer:
            request = request._replace(body=self.rfile.read(length_of(request)))
        gateway.requests.append(request)
        gateway.connections.add(self.client_address)
        answer = answer or gateway.answer(request)

        is_whole = answer.status and self.send(answer)
        if answer.stalls:
            gateway.closing.wait()
        elif request.body is None and is_whole:  # as nginx lingers, so that the answer is read
            self.connection.shutdown(socket.SHUT_WR)
            self.rfile.read(length_of(request))
        self.close_connection = not is_whole or request.body is None

    def send(self, answer):
        headers = {"Content-Length": str(len(answer.body)), **answer.headers}
        self.send_response_only(answer.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return True
        self.wfile.write(answer.body)
        return int(headers["Content-Length"]) <= len(answer.body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = serve

    def log_message(self, *_):
        pass


def length_of(request):
    return int(request.headers.get("Content-Length", 0))


class Gateway:
    """Passes requests on to a registry, except those that a rule or a quirk answers."""

    USER, PASSWORD, IDENTITY = "$oauthtoken", "pass:word", "identity-secret"

    def __init__(self, registry, quirks=None):
        self.registry = registry
        self.quirks = quirks or Quirks()
        self.requests = []
        self.connections = set()
        self.rules = []
        self.grants = {}  # for each Authorization header, the (repository, action) that it allows
        self.life = 300
        self.uploads = Uploads(self)
        self.closing = threading.Event()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.gateway = self
        self.server.handle_error = lambda *_: None
        self.host = f"127.0.0.1:{self.server.server_port}"
        self.storage = Storage(registry) if self.quirks.storage_host else None

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()
        if self.storage:
            self.storage.__enter__()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()
        if self.storage:
            self.storage.__exit__()

    def on(self, pattern, respond, times=None, after=0, early=False):
        """Answers each "METHOD /path" that matches, once `after` of them have passed.

        `respond` is an Answer, or gives one. An `early` rule does not read the request's body.
        """
        uses = iter(range(after + (times or 10**9)))
        self.rules.append((pattern, respond, uses, after, early))

    def seen(self, pattern):
        return [r for r in self.requests if re.search(pattern, f"{r.method} {r.path}")]

    def apply_rules(self, request):
        for pattern, respond, uses, after, early in self.rules:
            if early == (request.body is None):
                if re.search(pattern, f"{request.method} {request.path}"):
                    if next(uses, -1) >= after:
                        return respond(request) if callable(respond) else respond
        return None

    def answer_early(self, request):
        if 0 < self.quirks.largest_request < length_of(request):
            return Answer(413, body=b"<html>413 Request Entity Too Large</html>")
        return self.apply_rules(request)

    def answer(self, request):
        return self.apply_rules(request) or self.forward(request)

    def forward(self, request):
        """The answer that there would be with no rule."""
        if urlsplit(request.path).path == self.quirks.realm:
            answer = self.grant(request)
        else:
            answer = self.challenge(request) or self.serve(request)
        if self.quirks.html_errors and answer.status >= 400:
            answer.headers.pop("Content-Length", None)
            return answer._replace(body=b"<html>Sorry</html>")
        return answer

    def relay(self, request):
        """docker-registry's own answer."""
        connection = http.client.HTTPConnection(self.registry.host)
        connection.request(request.method, request.path, request.body, dict(request.headers))
        response = connection.getresponse()
        answer = Answer(response.status, dict(response.getheaders()), response.read())
        connection.close()
        return answer

    def grant(self, request):
        if request.method == "POST" and not self.quirks.oauth:
            return Answer(404)
        fields = parse_qs(request.body.decode() or urlsplit(request.path).query)
        assert fields.get("service", [""]) == [self.quirks.service]
        offered = request.headers.get("Authorization") or fields.get("refresh_token", [None])[0]
        pairs = (self.USER, self.PASSWORD), ("<token>", self.IDENTITY)
        if offered not in (None, self.IDENTITY, *(f"Basic {basic(*pair)}" for pair in pairs)):
            return Answer(401)
        token = secrets.token_hex()
        scopes = [scope.split(":") for scope in " ".join(fields.get("scope", [])).split()]
        self.grants[f"Bearer {token}"] = {("", "pull")} | {
            (name, action)
            for _, name, actions in scopes[: 1 if self.quirks.first_scope_only else None]
            for action in actions.split(",")
            if offered or action == "pull"
        }
        field = "access_token" if request.body else "token"
        return json_answer({field: token, "expires_in": self.life})

    def challenge(self, request):
        quirks, offered = self.quirks, request.headers.get("Authorization")
        if quirks.hiding_status and not offered and re.match("/v2/.", request.path):
            return Answer(quirks.hiding_status)
        if quirks.auth == "basic" and offered != f"Basic {basic(self.USER, self.PASSWORD)}":
            status = quirks.expired_status if offered else 401
            return Answer(status, {"WWW-Authenticate": 'Basic realm="imitation"'})
        if quirks.auth != "bearer":
            return None
        if not request.path.startswith("/v2/"):
            return Answer(401)
        needs = {(repository_of(request), "pull" if request.method in ("GET", "HEAD") else "push")}
        needs |= {(source, "pull") for source in parse_qs(request.path).get("from", [])}
        if needs <= self.grants.get(offered, set()):
            return None
        realm = (offered and quirks.realm_after_expiry) or quirks.realm
        detail = f'service="{quirks.service}"' if quirks.service else 'scope=""'
        challenge = f'Bearer realm="http://{self.host}{realm}",{detail}'
        return Answer(401, {"WWW-Authenticate": challenge})

    def serve(self, request):
        quirks = self.quirks
        if "/blobs/uploads/" in request.path and quirks.strict_uploads:
            return self.uploads.answer(request)
        is_manifest_put = request.method == "PUT" and "/manifests/" in request.path
        if is_manifest_put and quirks.strict_uploads and (flaw := self.find_flaw(request)):
            return refusal(400, "MANIFEST_INVALID", flaw)
        if "/tags/list" in request.path and quirks.tags_per_page:
            return self.list_tags(request)
        if "/blobs/sha256:" in request.path and request.method == "GET" and self.storage:
            return Answer(307, {"Location": self.storage.sign(request.path)})
        if not quirks.ranges:
            headers = {name: value for name, value in request.headers.items() if name != "Range"}
            request = request._replace(headers=headers)
        answer = self.relay(request)
        if "/manifests/" in request.path:
            answer.headers.update(quirks.headers)
        return answer

    def find_flaw(self, request):
        """What docker-registry overlooks in a manifest."""
        manifest = json.loads(request.body)
        if request.headers["Content-Type"] != manifest["mediaType"]:
            return "the Content-Type is not the mediaType"
        for blob in [manifest["config"], *manifest["layers"]] if "config" in manifest else []:
            if ("docker" in blob["mediaType"]) != ("docker" in manifest["mediaType"]):
                return "Docker's and OCI's media types are mixed"
            head = Request("HEAD", f"/v2/{repository_of(request)}/blobs/{blob['digest']}", {}, b"")
            if int(self.relay(head).headers["Content-Length"]) != blob["size"]:
                return "a size is wrong"
        return None

    def all_tags(self, request):
        return json.loads(self.relay(request._replace(path=urlsplit(request.path).path)).body)[
            "tags"
        ]

    def list_tags(self, request):
        query = query_of(request)
        if int(query.get("n", 0)) > 1000:
            return refusal(400, "UNSUPPORTED", "n is at most 1000")
        rest = sorted(tag for tag in self.all_tags(request) if tag > query.get("last", ""))
        page = rest[: min(int(query.get("n", 1000)), self.quirks.tags_per_page)]
        if page == rest or not self.quirks.tag_links:
            return json_answer({"tags": page})
        link = f'<{urlsplit(request.path).path}?last={page[-1]}>; rel="next"'
        return json_answer({"tags": page}, headers={"Link": link})


class Storage(Gateway):
    """The object store behind a registry. Like S3, it refuses a second kind of credential."""

    def __init__(self, registry):
        super().__init__(registry)
        self.links = {}

    def sign(self, path):
        link = f"/object?signature={secrets.token_hex()}"
        self.links[link] = path
        return f"http://{self.host}{link}"

    def serve(self, request):
        path = self.links.pop(request.path, None)
        if not path or "Authorization" in request.headers:
            return Answer(403, body=b"<Error/>")
        return self.relay(request._replace(path=path))


@dataclass
class Session:
    data: bytearray
    location: str = ""  # the only one that takes more data
    first_chunk: int = 0


class Uploads:
    """Upload sessions that check what docker-registry lets pass, and survive a broken chunk."""

    def __init__(self, gateway):
        self.gateway = gateway
        self.quirks = gateway.quirks
        self.sessions = {}

    def answer(self, request):
        path = urlsplit(request.path).path
        if request.method != "GET" and "Content-Length" not in request.headers:
            return Answer(411)
        if request.method == "POST":
            return self.open(request, path + secrets.token_hex(8))
        if path not in self.sessions:
            return refusal(404, "BLOB_UPLOAD_UNKNOWN")
        if request.method == "GET":
            return self.status(204, path)
        if request.method == "DELETE":
            del self.sessions[path]
            return Answer(204)
        if not request.path.startswith(self.sessions[path].location):
            return refusal(400, "BLOB_UPLOAD_INVALID", "not the latest location")
        if request.headers["Content-Type"] != "application/octet-stream":
            return Answer(415)
        return self.patch(request, path) if request.method == "PATCH" else self.close(request, path)

    def status(self, status, path):
        session = self.sessions[path]
        session.location = f"{path}?_state={secrets.token_hex(4)}%3D"
        stored = session.first_chunk if self.quirks.stale_range else len(session.data)
        return Answer(status, {"Location": session.location, "Range": f"0-{max(stored - 1, 0)}"})

    def open(self, request, path):
        if self.quirks.repositories and repository_of(request) not in self.quirks.repositories:
            return refusal(404, "NAME_UNKNOWN", "the repository does not exist")
        if "mount" in query_of(request):
            if not re.fullmatch("[a-z0-9/]+", query_of(request).get("from", "")):
                return refusal(400, "NAME_INVALID", "a mount needs a source in this registry")
            status = self.quirks.mount_status or self.gateway.relay(request).status
            if status != 202:
                return Answer(status)
        self.sessions[path] = Session(bytearray())
        answer = self.status(202, path)
        if self.quirks.smallest_chunk:
            answer.headers["OCI-Chunk-Min-Length"] = str(self.quirks.smallest_chunk)
        return answer

    def patch(self, request, path):
        session, size = self.sessions[path], len(request.body)
        start = len(session.data)
        if start and self.quirks.second_chunk_status:
            return refusal(self.quirks.second_chunk_status, "UNSUPPORTED")
        if 0 < self.quirks.largest_chunk < size:
            return refusal(416, "REQUESTED_RANGE_NOT_SATISFIABLE", "the request body is too large")
        if request.headers["Content-Range"] != f"{start}-{start + size - 1}":
            return refusal(416, "BLOB_UPLOAD_INVALID", "out of order")
        if 0 < start < self.quirks.smallest_chunk:
            return refusal(400, "SIZE_INVALID", "only the last chunk may be small")
        session.data += request.body
        session.first_chunk = session.first_chunk or size
        return self.status(201 if self.quirks.stale_range else 202, path)

    def close(self, request, path):
        data = bytes(self.sessions.pop(path).data + request.body)
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        if query_of(request)["digest"] != digest:
            return refusal(400, "DIGEST_INVALID")
        opened = self.gateway.relay(Request("POST", path.rpartition("/")[0] + "/", {}, b""))
        location = urlsplit(opened.headers["Location"])
        target = f"{location.path}?{location.query}&digest={digest}"
        return self.gateway.relay(Request("PUT", target, {}, data))
