"""Stand-ins on 127.0.0.1 for the hub and for a web server, and a proxy that breaks requests in chosen ways."""

import hashlib
import http.client
import json
import math
import re
import threading
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.closed = f"http://127.0.0.1:{self.server_port}", threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        pass  # a client that has given up


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.answer(self)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def send(self, status, body=b"", headers=(), *, cut=False):
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, str(value))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body[: len(body) // 2] if cut else body)

    def send_file(self, data, headers, *, knows_ranges=True):
        if knows_ranges and (found := re.match(r"bytes=(\d+)-", self.headers.get("Range", ""))):
            headers = headers | {"Content-Range": f"bytes {found[1]}-{len(data) - 1}/{len(data)}"}
            return self.send(206, data[int(found[1]) :], headers)
        self.send(200, data, headers)

    def log_message(self, *arguments):
        pass


class Proxy(Server):
    """`fault` is given each request's kind, and returns how to break it, or None."""

    def __init__(self, upstream):
        self.upstream, self.fault, self.seen = urlsplit(upstream).netloc, lambda kind: None, []
        self.head_headers = {}  # which replace the true ones in an answer to HEAD
        super().__init__()

    def fail(self, kind, how, times):
        left = iter(range(times))
        self.fault = lambda own: how if own == kind and next(left, None) is not None else None

    def count(self, kind):
        return sum(own == kind for own, _ in self.seen)

    def answer(self, request):
        self.seen.append((kind := kind_of(request), unquote(request.path)))
        how, request.close_connection = self.fault(kind), True
        if how == "stall":
            return self.closed.wait()
        if how == "refuse" or (how == "cut" and request.command != "GET"):
            return None
        if how == "page":
            return request.send(200, b"<html><body>Sign in to the network</body></html>")
        if isinstance(how, tuple):  # a status and headers
            return request.send(how[0], headers=how[1])
        if how in (403, 503):
            return request.send(how, f"<Error><Code>No</Code>{request.path} {request.headers}</Error>".encode())
        connection = http.client.HTTPConnection(self.upstream)
        connection.request(request.command, request.path, request.body, dict(request.headers))
        response = connection.getresponse()
        headers = {name.title(): value for name, value in response.getheaders() if name.lower() != "connection"}
        if request.command == "HEAD" and response.status == 200:
            headers |= self.head_headers
        with suppress(OSError):
            request.send(response.status, response.read(), headers, cut=how == "cut")
        connection.close()


def kind_of(request):
    path, method = request.path, request.command
    if "leases/" in unquote(path):  # so that a fault meant for a release's files reaches them
        return f"{method.lower()} lease"
    if "list-type=" in path or "/tree/" in path:
        return "later page" if re.search("continuation-token|start-after|cursor", path) else "list"
    if "uploadId=" in path or "?uploads" in path:
        return "part" if method == "PUT" else "multipart"
    return "revision" if "/revision/" in path else method.lower()


class Hub(Server):
    """One data set, owner/name, that lists two entries on a page."""

    def __init__(self):
        self.commits, self.main, self.token, self.card = {}, None, None, None
        self.names_siblings = self.links_pages = self.offers_xet = True
        self.most_plain_bytes, self.xet = math.inf, Xet()
        super().__init__()

    def commit(self, files):
        self.main = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[self.main] = {
            name: data.encode() if isinstance(data, str) else data for name, data in files.items()
        }
        return self.main

    def answer(self, request):
        url = urlsplit(request.path)
        if url.path.startswith("/xet/"):
            return self.xet.answer(request, f"{self.url}/xet")
        found = re.fullmatch(r"(?:/api)?/datasets/owner/name/(revision|tree|resolve)/([^/]+)/?(.*)", url.path)
        if self.token and request.headers.get("Authorization") != f"Bearer {self.token}":
            return request.send(401)
        if not found or (commit := self.main if found[2] == "main" else found[2]) not in self.commits:
            return request.send(404)
        files, path, query = self.commits[commit], unquote(found[3]), parse_qs(url.query)
        if found[1] == "revision":
            siblings = [{"rfilename": name} for name in files] * self.names_siblings
            return request.send(200, json.dumps({"sha": commit, "siblings": siblings, "cardData": self.card}).encode())
        if found[1] == "resolve" and len(files.get(path, b"")) > self.most_plain_bytes:
            headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(files[path]).hexdigest()}"'}
            headers |= self.xet.offer(files[path], f"{self.url}/xet") if self.offers_xet else {}
            return request.send(200, files[path], headers) if request.command == "HEAD" else request.send(400)
        if found[1] == "resolve":
            return request.send_file(files[path], {}) if path in files else request.send(404)
        below = [name for name in sorted(files) if name.startswith(f"{path}/".lstrip("/"))]
        if not below:
            return request.send(404)
        entries = [
            {"type": "file", "path": name, "size": len(files[name]), "oid": hashlib.sha1(files[name]).hexdigest()}
            for name in below
            if query["recursive"] == ["True"] or name.rpartition("/")[0] == path
        ]
        at = int(query.get("cursor", [0])[0])
        following = f"https://hub.invalid{url.path}?recursive={query['recursive'][0]}&cursor={at + 2}"
        request.send(
            200,
            json.dumps(entries[at : at + 2]).encode(),
            {"Link": f'<{following}>; rel="next"'} if entries[at + 2 :] and self.links_pages else {},
        )


class Xet:
    """The hub's chunk storage, in which each file is one uncompressed chunk."""

    def __init__(self):
        self.files = {}

    def offer(self, data, url):
        """The headers with which the hub sends a client here."""
        self.files[name := hashlib.sha256(data).hexdigest()] = data
        return {"X-Xet-Hash": name, "X-Xet-Refresh-Route": f"{url}/token"}

    def answer(self, request, url):
        if request.path == "/xet/token":
            access = {"X-Xet-Cas-Url": url, "X-Xet-Access-Token": "a-token", "X-Xet-Token-Expiration": 2**32}
            return request.send(200, b"{}", access)
        found = re.fullmatch(r"/xet/(v1/reconstructions|chunks)/(\w+)", request.path)
        if not found:
            return request.send(404)
        name, data = found[2], self.files[found[2]]
        size = len(data).to_bytes(3, "little")
        chunk = b"\0" + size + b"\0" + size + data  # its version and stored size, its compression and whole size
        if found[1] == "chunks":
            return request.send(206, chunk, {"Content-Range": f"bytes 0-{len(chunk) - 1}/{len(chunk)}"})
        if int(re.match(r"bytes=(\d+)", request.headers.get("Range", "bytes=0"))[1]) >= len(data):
            return request.send(416)
        first = {"start": 0, "end": 1}
        place = {"range": first, "url": f"{url}/chunks/{name}", "url_range": {"start": 0, "end": len(chunk) - 1}}
        terms = [{"hash": name, "unpacked_length": len(data), "range": first}]
        plan = {"offset_into_first_range": 0, "terms": terms, "fetch_info": {name: [place]}}
        request.send(200, json.dumps(plan).encode())


class Web(Server):
    def __init__(self):
        self.files, self.has_etags, self.knows_ranges, self.signature = {}, True, True, None
        self.password, self.content_type = None, "application/octet-stream"
        self.moved = {}  # where a path redirects to
        self.etag = None  # for every file, whatever it holds
        self.shares_sent = None  # with no length, for each GET in turn
        super().__init__()

    def answer(self, request):
        url = urlsplit(request.path)
        if self.signature and (request.command == "HEAD" or self.signature not in url.query):
            return request.send(403)
        if self.password and request.headers.get("Authorization") != f"Basic {b64encode(self.password).decode()}":
            return request.send(401)
        if url.path in self.moved:
            return request.send(302, headers={"Location": self.moved[url.path]})
        if (data := self.files.get(unquote(url.path))) is None:
            return request.send(404)
        headers = {"ETag": self.etag or f'"{hashlib.md5(data).hexdigest()}"'} if self.has_etags else {}
        headers["Content-Type"] = self.content_type
        if self.shares_sent:
            sent = data[: int(len(data) * next(self.shares_sent))] if request.command == "GET" else b""
            request.close_connection = True
            return request.wfile.write(f"HTTP/1.0 200 OK\r\nETag: {headers['ETag']}\r\n\r\n".encode() + sent)
        request.send_file(data, headers, knows_ranges=self.knows_ranges)
