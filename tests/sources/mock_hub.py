"""A server on this machine that answers as Hugging Face does, for the few requests that a download makes."""

import hashlib
import json
import re
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_LISTING = re.compile(r"/api/models/(?P<id>[^/]+/[^/]+)(/revision/(?P<revision>.+))?")
_FILE = re.compile(r"/(?P<id>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<name>.+)")


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}  # by id, and then by revision: each file's bytes
        self.gated, self.requests, self.downloads = set(), [], []
        self.busy = {}  # by the method and the end of a path: the statuses that it answers with first
        self.indexed_commit = None  # a mirror's index may name one that its files do not come from
        self.pause = 0  # seconds in the middle of a large file

    def add(self, model_id, files, revision="main"):
        """Gives the commit."""
        self.repositories.setdefault(model_id, {})[revision] = files
        return _commit_of(files)


def files_in(folder, prefix=""):
    files = filter(lambda file: file.is_file(), folder.rglob("*"))
    return {prefix + file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def _commit_of(files):
    return hashlib.sha1(b"".join(name.encode() + data for name, data in sorted(files.items()))).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        for (method, ending), statuses in hub.busy.items():
            if statuses and method == self.command and path.endswith(ending):
                return self._answer(statuses.pop(), {})
        asked = _LISTING.fullmatch(path) or _FILE.fullmatch(path)
        if not asked or asked["id"] not in hub.repositories:
            return self._answer(404, {"X-Error-Code": "RepoNotFound"})
        revisions = hub.repositories[asked["id"]]
        revisions = revisions | {_commit_of(files): files for files in revisions.values()}
        if (files := revisions.get(asked["revision"] or "main")) is None:
            return self._answer(404, {"X-Error-Code": "RevisionNotFound"})
        if asked.re is _LISTING:
            listing = {"id": asked["id"], "siblings": [{"rfilename": name} for name in files]}
            listing["sha"] = hub.indexed_commit or _commit_of(files)
            return self._answer(200, {}, json.dumps(listing).encode())
        if asked["id"] in hub.gated:
            return self._answer(401, {"X-Error-Code": "GatedRepo"})
        if (data := files.get(asked["name"])) is None:
            return self._answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": _commit_of(files)})
        hub.downloads += [asked["name"]] * (self.command == "GET")
        return self._answer(200, {"X-Repo-Commit": _commit_of(files), "ETag": hashlib.sha256(data).hexdigest()}, data)

    do_HEAD = do_GET

    def _answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2])
            time.sleep(self.server.pause * (len(body) > 100_000))
            self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *arguments):
        pass
