"""A stand-in for the Hugging Face Hub on loopback, to be used through the real client."""

import base64
import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_" + "t0ken" * 7
COMMIT = "c" * 40


class StandInHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.private, self.blobs = {}, {}, {}
        self.commits, self.refuse_with, self.space_calls = 0, None, []
        self.mishaps = []  # one for each of the next requests: a status, or "hang"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def variables(self, home, token=TOKEN):
        return {"HF_ENDPOINT": self.url, "HF_HUB_DISABLE_XET": "1", "HF_HOME": str(home), "HF_TOKEN": token}


def _oid(content, lfs):
    return (
        hashlib.sha256(content).hexdigest()
        if lfs
        else hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
    )


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def _send(self, body, status=200, **headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def _handle(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path.startswith("/blobs/"):
            hub.blobs[path.rpartition("/")[2]] = body
            return self._send({})
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self._send({"error": "Invalid credentials"}, 401, X_Error_Code="RepoNotFound")
        if (mishap := hub.mishaps.pop(0) if hub.mishaps else hub.refuse_with) == "hang":
            return time.sleep(1)
        if mishap:
            return self._send({"error": "refused"}, mishap)
        for pattern, answer in {
            r"/api/validate-yaml": lambda body: self._send({}),
            r"/api/repos/create": self._create,
            r"/api/(\w+)s/(.+)/preupload/main": self._preupload,
            r"/.+\.git/info/lfs/objects/batch": self._lfs_batch,
            r"/api/(\w+)s/(.+)/commit/main": self._commit,
            r"/api/(\w+)s/(.+)/(revision|tree)/\w+": self._describe,
            r"/api/spaces/(.+)/(hardware|pause|secrets|variables)": self._manage_space,
            r"/(?:(dataset)s/)?(.+)/resolve/\w+/(.+)": self._download,
        }.items():
            if match := re.fullmatch(pattern, path):
                return answer(body, *match.groups())
        return self._send({"error": "no such route"}, 404, X_Error_Code="EntryNotFound")

    do_GET = do_HEAD = do_POST = do_PUT = _handle

    def _create(self, body):
        asked = json.loads(body)
        key = (asked.get("type") or "model", f"{asked.get('organization') or 'tester'}/{asked['name']}")
        status = 409 if key in self.server.repos else 200
        self.server.repos.setdefault(key, {})
        self.server.private.setdefault(key, asked.get("private") or asked.get("visibility") == "private")
        self._send({"url": f"{self.server.url}/{f'{key[0]}s/' * (key[0] != 'model')}{key[1]}"}, status)

    def _preupload(self, body, *key):
        def answer(path):
            lfs, held = path.endswith((".safetensors", ".png")), self.server.repos[key].get(path)
            oid = None if held is None else _oid(held, lfs)
            return {"path": path, "uploadMode": "lfs" if lfs else "regular", "shouldIgnore": False, "oid": oid}

        self._send({"files": [answer(file["path"]) for file in json.loads(body)["files"]]})

    def _lfs_batch(self, body):
        def upload(item):
            return {**item, "actions": {"upload": {"href": f"{self.server.url}/blobs/{item['oid']}"}}}

        self._send({"objects": list(map(upload, json.loads(body)["objects"]))})

    def _commit(self, body, *key):
        for entry in map(json.loads, body.splitlines()):
            if (value := entry["value"]) and entry["key"] == "file":
                self.server.repos[key][value["path"]] = base64.b64decode(value["content"])
            elif entry["key"] == "lfsFile":
                self.server.repos[key][value["path"]] = self.server.blobs[value["oid"]]
            elif entry["key"] == "deletedFile":
                del self.server.repos[key][value["path"]]
        self.server.commits += 1
        self._send({"commitOid": COMMIT, "commitUrl": f"{self.server.url}/{key[1]}/commit/{COMMIT}"})

    def _describe(self, body, kind, repo, what):
        if (files := self.server.repos.get((kind, repo))) is None:
            return self._send({"error": "not found"}, 404, X_Error_Code="RepoNotFound")
        tree = [{"type": "file", "path": path, "size": len(data), "oid": "0"} for path, data in files.items()]
        return self._send(tree if what == "tree" else {"id": repo, "sha": COMMIT})

    def _manage_space(self, body, space, what):
        self.server.space_calls.append((space, what, json.loads(body or "{}")))
        self._send({} if what == "variables" else {"stage": "BUILDING"})

    def _download(self, body, kind, repo, path):
        if (content := self.server.repos.get((kind or "model", repo), {}).get(path)) is None:
            return self._send({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)
        return self._send(content, ETag=f'"{_oid(content, lfs=True)}"', X_Repo_Commit=COMMIT)
