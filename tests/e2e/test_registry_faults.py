"""Links that drop and stall, busy servers, and proxies that cap requests. All of it on loopback."""

import email.utils
import re
import secrets
import time

import pytest
from gateway import HANG_UP, HOSTED, MIB, STALL, Answer, Quirks, hosted, refusal
from images import skopeo_inspect
from registry_parts import save_settings, write_random_image

CHUNKS = "--chunk-size", "100kB"  # the layer of `source` then takes four


def layer_of(image):
    return skopeo_inspect(image, "--raw")["layers"][-1]["digest"]


def bytes_in(requests):
    return sum(len(request.body or b"") for request in requests)


def cut_after(gateway, length, **fields):
    def respond(request):
        answer = gateway.forward(request)
        return answer._replace(body=answer.body[:length], **fields)

    return respond


@pytest.fixture
def push(client, registry, path):
    """push(gateway, image, FLAG...) also reads the image back. It gives the progress."""

    def run(server, image, *flags):
        pushed = client("push", *flags, image, f"{server.host}/{path}")
        pulled = client("pull", "--store", "back", f"{registry.host}/{path}")
        assert pulled.stdout.split("@")[1] == pushed.stdout.split("@")[1]
        # Falling back to whole blobs would hide any mistake with chunks.
        assert "takes no chunks" not in pushed.stderr
        return pushed.stderr

    return run


@pytest.mark.parametrize(
    "fault", [Answer(429), Answer(503), Answer(524), HANG_UP], ids=lambda a: a.status
)
def test_each_request_survives_a_passing_fault(client, source, tokens, path, fault):
    for request in (
        "GET /token",
        "POST",
        "HEAD",
        "PUT .*/uploads/",
        "PUT .*/manifests/",
        "GET .*/blobs/",
    ):
        # libcurl itself repeats a request once if a kept connection closes.
        tokens.on(f"^{request}", fault, times=2)
    pushed = client("push", source, f"{tokens.host}/{path}")
    assert "; trying again in 0.0 s" in pushed.stderr
    assert client("pull", "--store", "other", f"{tokens.host}/{path}").stdout == pushed.stdout


def test_lasting_fault_ends_after_waits_that_double(client, gateway, path):
    client.write(".config/cukiln/config.yaml", "retries: 3\nretry-delay: 0.1s")
    gateway.on(path, Answer(502, body=b"<html>"))
    refused = client("pull", f"{gateway.host}/{path}", status=3).stderr
    assert "answered 502\nhint: try again later" in refused
    assert re.findall(r"again in (\S+) s", refused) in [
        ["0.1", second, third] for second in ("0.2", "0.3") for third in ("0.4", "0.5")
    ]
    assert len(gateway.seen(path)) == 4


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_is_obeyed(client, published, gateway, path, form):
    allowed_at = []

    def limit(request):
        if not allowed_at:
            allowed_at.append(int(time.time()) + (1 if form == "seconds" else 2))
            date = email.utils.formatdate(allowed_at[0], usegmt=True)
            return Answer(429, {"Retry-After": "1" if form == "seconds" else date})
        return gateway.forward(request) if time.time() >= allowed_at[0] else Answer(410)

    gateway.on("^HEAD", limit)
    assert client.json("pull", f"{gateway.host}/{path}")["digest"] == published


def test_spent_quota_is_reported_and_not_waited_for(client, gateway, path):
    gateway.on(path, Answer(429, {"Retry-After": "7200"}))
    refused = client("pull", f"{gateway.host}/{path}", status=3).stderr
    assert "try again in 120 min, or lift the rate limit with 'cukiln login" in refused
    assert len(gateway.seen(path)) == 1


def test_download_resumes_for_as_long_as_it_advances(client, source, published, imitate, path):
    """Each attempt needs a new signed link, and there are more of them than `retries`."""
    hub = imitate(HOSTED["docker-hub"])
    hub.storage.on("^GET", cut_after(hub.storage, 25_000))
    assert client.json("pull", f"{hub.host}/{path}")["digest"] == published
    ranges = [r.headers["Range"] for r in hub.storage.requests if "Range" in r.headers]
    assert ranges == [f"bytes={start}-" for start in range(25_000, 300_001, 25_000)]


@pytest.mark.parametrize(
    "answer",
    [
        None,
        Answer(416),
        Answer(206, {"Content-Range": "bytes 2000-2002/2003"}, b"gap"),
        Answer(206, {"Content-Range": "bytes 1000-1004/999999"}, b"short"),
    ],
    ids=["ignored", "refused", "gap", "short"],
)
def test_download_starts_again_where_ranges_fail(client, source, published, imitate, path, answer):
    server = imitate(Quirks(ranges=False))
    layer = f"^GET .*{layer_of(source)}"
    server.on(layer, cut_after(server, 1000), times=1)
    server.on(layer, lambda r: ("Range" in r.headers and answer) or server.forward(r))
    assert client.json("pull", f"{server.host}/{path}")["digest"] == published
    assert len(server.seen(layer)) == (3 if answer else 2)


def test_download_that_never_advances_ends(client, source, published, imitate, path):
    server = imitate(Quirks(ranges=False))
    layer = f"^GET .*{layer_of(source)}"
    server.on(layer, cut_after(server, 1000))
    assert "the connection to" in client("pull", f"{server.host}/{path}", status=3).stderr
    assert len(server.seen(layer)) == 8


def test_file_that_changes_between_attempts_is_not_spliced(client, gateway):
    gateway.on("/data", Answer(200, {"ETag": '"1"', "Content-Length": "8"}, b"old "), times=1)
    gateway.on("/data", Answer(206, {"ETag": '"2"', "Content-Range": "bytes 4-7/8"}, b"data"))
    client.write("Dockerfile", f"FROM scratch\nADD http://{gateway.host}/data /data")
    assert "changed on the server" in client("build", status=3).stderr


def test_stalled_download_resumes(client, source, published, gateway, path):
    save_settings(client, "stall-timeout: 0.9")
    layer = f"^GET .*{layer_of(source)}"
    gateway.on(layer, cut_after(gateway, 1000, stalls=True), times=1)
    assert "stalled: no data moved for 0.9 s" in client("pull", f"{gateway.host}/{path}").stderr
    assert gateway.seen(layer)[-1].headers["Range"] == "bytes=1000-"


def test_upload_that_keeps_breaking_goes_on_in_chunks(client, imitate, push):
    """The layer is also larger than the sockets' buffers, so that the stall is in mid-request."""
    save_settings(client, "stall-timeout: 0.9")
    server, image = imitate(hosted()), write_random_image(client, 17 * MIB)
    layer = f"^PUT .*{layer_of(image)[7:]}"
    server.on(layer, STALL, times=1, early=True)
    server.on(layer, Answer(524), times=1)
    assert "stalled: no data moved for 0.9 s" in push(server, image)
    assert len(server.seen("^PATCH")[0].body) == 16 * MIB


def test_upload_that_outlasts_every_token_goes_on_in_chunks(client, tokens, push):
    """As behind a proxy that takes the whole body before the registry sees the token."""
    image = write_random_image(client, 17 * MIB)
    tokens.on(f"^PUT .*{layer_of(image)[7:]}", Answer(401), times=2)
    push(tokens, image)
    assert len(tokens.seen("^PATCH")) == 2


def test_chunks_reach_docker_registry(client, source, gateway, push):
    save_settings(client, f"registries: {{'{gateway.host}': {{chunk-size: 100kB}}}}")
    gateway.on("^PATCH", Answer(503), after=2, times=1)
    push(gateway, source)
    ranges = [request.headers["Content-Range"] for request in gateway.seen("^PATCH")]
    assert ranges[:3] == ["0-99999", "100000-199999", "200000-299999"]


def test_chunks_are_no_smaller_than_the_registry_asks(source, imitate, push):
    server = imitate(hosted(smallest_chunk=200_000))
    push(server, source, *CHUNKS)
    assert len(server.seen("^PATCH")) == 2


def test_upload_resumes_within_a_broken_chunk(source, imitate, push):
    server = imitate(hosted())

    def keep_half(request):
        server.uploads.sessions[request.path.split("?")[0]].data += request.body[:50_000]
        return Answer(502)

    server.on("^PATCH", keep_half, after=1, times=1)
    server.on("^GET .*/uploads/", Answer(503), times=2)
    push(server, source, *CHUNKS)
    starts = [request.headers["Content-Range"].split("-")[0] for request in server.seen("^PATCH")]
    assert starts == ["0", "100000", "150000", "250000"]


@pytest.mark.parametrize(
    "kind, earlier, most_sent", [("ghcr", 2, 410_000), ("ecr", 1, 610_000), ("ecr", 2, 710_000)]
)
def test_chunk_whose_answer_is_lost(source, imitate, push, kind, earlier, most_sent):
    """ECR's Range cannot be trusted, so there the blob starts again."""
    server = imitate(HOSTED[kind])
    server.on("^PATCH", lambda r: server.forward(r) and HANG_UP, after=earlier, times=1)
    push(server, source, *CHUNKS)
    assert bytes_in(server.seen("^PATCH")) < most_sent


def test_stale_range_is_not_believed_twice(source, imitate, push):
    """The second chunk is stored, but ECR's Range goes on asking for it."""
    server = imitate(HOSTED["ecr"])
    server.on("^PATCH", lambda r: server.forward(r) and Answer(502), after=1, times=1)
    push(server, source, *CHUNKS)
    starts = [request.headers["Content-Range"].split("-")[0] for request in server.seen("^PATCH")]
    assert starts[:4] == ["0", "100000", "100000", "0"]


def test_empty_session_is_not_taken_for_one_byte(source, imitate, push):
    """Its Range is 0-0."""
    server = imitate(hosted())
    server.on("^PATCH", Answer(502), times=1)
    push(server, source, *CHUNKS)
    assert [r.headers["Content-Range"] for r in server.seen("^PATCH")[:2]] == ["0-99999"] * 2


def test_upload_starts_again_when_its_session_is_lost(source, imitate, push):
    server = imitate(hosted())

    def forget(request):
        del server.uploads.sessions[request.path.split("?")[0]]
        return server.forward(request)

    server.on("^PATCH", forget, after=1, times=1)
    push(server, source, *CHUNKS)
    assert len(server.seen("^PATCH")) == 6


def test_blob_that_arrived_behind_a_timeout_is_not_sent_again(source, gateway, push):
    gateway.on("^PUT .*/uploads/", lambda r: gateway.forward(r) and Answer(504))
    push(gateway, source)
    assert len(gateway.seen("^PUT .*/uploads/")) == 2


def test_cap_on_requests_is_found_by_itself(client, imitate, push):
    proxy = imitate(Quirks(largest_request=MIB))
    log = push(proxy, write_random_image(client, 3_000_000, 1_500_000))
    assert log.count("trying chunks of 1.05 MB") == 1
    assert bytes_in(proxy.requests) < 4_600_000


@pytest.mark.parametrize("status", [400, 405])
def test_cap_that_no_chunk_can_meet_is_named(client, imitate, path, status):
    server, image = (
        imitate(hosted(largest_request=MIB, second_chunk_status=status)),
        write_random_image(client, 3_000_000),
    )
    refused = client("push", image, f"{server.host}/{path}", status=3).stderr
    assert "takes no chunks" in refused and "413 (request too large)" in refused
    assert not server.seen("^PUT .*/manifests/")


def test_rerun_after_a_failed_push_sends_only_what_is_missing(client, gateway, path):
    image, name = write_random_image(client, 300_000, 100_000), f"{gateway.host}/{path}"

    def refuse_once_the_rest_is_in(_):
        while len(stored) < 2:
            time.sleep(0.01)
        return Answer(502)

    stored = []
    gateway.on(f"^PUT .*{layer_of(image)[7:]}", refuse_once_the_rest_is_in)
    gateway.on("^PUT", lambda r: stored.append(gateway.forward(r)) or stored[-1])
    client("push", image, name, status=3)
    assert not gateway.seen("^PUT .*/manifests/")
    gateway.rules.clear()
    assert 100_000 < client.json("push", "--store", "other", image, name)["pushed_bytes"] < 102_000


def test_first_failure_stops_and_cancels_the_other_uploads(client, source, imitate, path):
    gateway, finished = imitate(hosted()), []

    def refuse_layer_and_hold_config(request):
        while len(gateway.seen("^PUT")) < 2:
            time.sleep(0.01)
        time.sleep(0 if len(request.body) > 1000 else 30)
        finished.append(request)
        return refusal(413, "SIZE_INVALID", "too\x1b big")

    gateway.on("^PUT .*/uploads/", refuse_layer_and_hold_config)
    refused = client("push", source, f"{gateway.host}/{path}", status=3).stderr
    assert "answered 413 (too  big)" in refused and "limits the size" in refused
    assert len(finished) == 1 and not gateway.uploads.sessions


def test_build_that_fails_late_drops_its_uploads(client, gateway, path):
    finished = []
    gateway.on("^PUT", lambda request: finished.append(time.sleep(30)))
    (client.folder / "weights").write_bytes(secrets.token_bytes(100_000))
    recipe = "{base: scratch, steps: [copy: {from: weights, to: /weights}], check: {max-size: 1kB}}"
    flags = "-t", f"{gateway.host}/{path}", "--push", "-o", "oci-archive:out.tar"
    client.build(recipe, *flags, status=1)
    assert not finished and not gateway.seen("^PUT .*/manifests/")
    assert not [*client.folder.glob("out.tar"), *client.folder.glob(".cukiln-*")]
