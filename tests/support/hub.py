"""A stand-in for the Hugging Face Hub on loopback, to be used through the real client."""

import base64
import contextlib
import hashlib
import json
import re
import tempfile
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from support.hub_jobs import HARDWARE, Job

TOKEN = "hf_" + "t0ken" * 7
_LARGE = (".safetensors", ".png", ".zip")


class StandInHub(ThreadingHTTPServer):
    """A trouble is a status; a status with a message and perhaps headers; seconds of delay, as a float; or "hang"."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.private, self.blobs = {}, {}, {}
        self.revisions = defaultdict(dict)  # by repo and commit, until the history is squashed
        self.creations = 0  # requests for one
        self.commits, self.space_calls, self.space_stage = 0, [], "PAUSED"
        self.refuse_with = None  # the trouble of every request
        self.mishaps = []  # one for each of the next requests
        self.troubles = {}  # by a pattern in "METHOD path"
        self.account = {"name": "tester", "orgs": [{"name": "our-lab"}], "auth": {"type": "access_token"}}
        self.jobs, self.schedules, self.loses_job_answers = [], True, False
        self.closed, self.lock = threading.Event(), threading.RLock()
        self._machines = tempfile.TemporaryDirectory(prefix="jobs-", ignore_cleanup_errors=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def variables(self, home, token=TOKEN):
        return {"HF_ENDPOINT": self.url, "HF_HUB_DISABLE_XET": "1", "HF_HOME": str(home), "HF_TOKEN": token}

    def add_repo(self, kind, name, files, *, private=True):
        self.repos[kind, name], self.private[kind, name] = dict(files), private

    def add_job(self, spec):
        self.jobs.append(job := Job(spec, self._machines.name))
        if self.schedules:
            job.start()
        return job

    def head(self, key):
        """Tests change `repos` directly, so a commit is named after what it holds."""
        with self.lock:
            files = dict(self.repos[key])
            sha = hashlib.sha1(repr([(path, hash(data)) for path, data in sorted(files.items())]).encode()).hexdigest()
            self.revisions[key][sha] = files
            return sha

    def stored(self, key, name):
        """Every version of a file that counts against the quota."""
        return {data for files in self.revisions[key].values() for path, data in files.items() if path.endswith(name)}

    def server_close(self):
        self.closed.set()
        for job in self.jobs:
            job.kill()
        super().server_close()
        self._machines.cleanup()


def _oid(content, lfs):
    return (
        hashlib.sha256(content).hexdigest()
        if lfs
        else hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
    )


def _tree_entry(path, data):
    entry = {"type": "file", "path": path, "size": len(data), "oid": _oid(data, lfs=False)}
    large = {"oid": "0" * 40, "lfs": {"oid": _oid(data, lfs=True), "size": len(data), "pointerSize": 130}}
    return entry | large if path.endswith(_LARGE) else entry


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

    def _troubled(self, path):
        hub = self.server
        listed = [each for pattern, each in list(hub.troubles.items()) if re.search(pattern, f"{self.command} {path}")]
        trouble = hub.mishaps.pop(0) if hub.mishaps else next(iter(listed), hub.refuse_with)
        if isinstance(trouble, float):
            return time.sleep(trouble)
        if isinstance(trouble, threading.Event):
            trouble.wait()
            return None
        if trouble == "hang":
            hub.closed.wait()
        elif trouble:
            status, message, *headers = (trouble, "refused") if isinstance(trouble, int) else trouble
            self._send({"error": message}, status, **dict(*headers))
        return trouble

    def _may_ask(self, path):
        if given := self.headers.get("Authorization"):
            if given != f"Bearer {TOKEN}":
                self._send({}, 401, X_Error_Message="Invalid credentials in Authorization header")
            return given == f"Bearer {TOKEN}"
        public = [name for (_, name), private in self.server.private.items() if not private]
        if not (allowed := self.command in ("GET", "HEAD") and any(f"/{name}/" in path for name in public)):
            self._send({"error": "Invalid username or password."}, 401)
        return allowed

    def _route(self):
        path = unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path.startswith("/blobs/"):
            self.server.blobs[path.rpartition("/")[2]] = body
            return self._send({})
        if not self._may_ask(path) or self._troubled(path):
            return None
        for pattern, answer in {
            r"/api/whoami-v2": lambda body: self._send(self.server.account),
            r"/api/validate-yaml": lambda body: self._send({}),
            r"/api/repos/create": self._create,
            r"/api/jobs/hardware": lambda body: self._send(HARDWARE),
            r"/api/jobs/(tester|our-lab)": self._jobs,
            r"/api/jobs/(tester|our-lab)/(\w+)/?(logs|cancel)?": self._job,
            r"/api/(\w+)s/(.+)/preupload/main": self._preupload,
            r"/.+\.git/info/lfs/objects/batch": self._lfs_batch,
            r"/api/(\w+)s/(.+)/commit/main": self._commit,
            r"/api/(\w+)s/(.+)/super-squash/main": self._squash,
            r"/api/(\w+)s/(.+)/settings": self._settings,
            r"/api/(\w+)s/(.+)/(revision|tree)/(\w+)": self._describe,
            r"/api/spaces/(.+)/(hardware|pause|secrets|variables)": self._manage_space,
            r"/(?:(dataset|space)s/)?(.+)/resolve/(\w+)/(.+)": self._download,
        }.items():
            if match := re.fullmatch(pattern, path):
                return answer(body, *match.groups())
        return self._send({"error": "no such route"}, 404, X_Error_Code="EntryNotFound")

    def _handle(self):
        with contextlib.suppress(ConnectionError):
            self._route()

    do_GET = do_HEAD = do_POST = do_PUT = _handle

    def _create(self, body):
        asked = json.loads(body)
        self.server.creations += 1
        key = (asked.get("type") or "model", f"{asked.get('organization') or 'tester'}/{asked['name']}")
        if (status := 409 if key in self.server.repos else 200) == 200:
            self.server.add_repo(*key, {}, private=asked.get("private") or asked.get("visibility") == "private")
        self._send({"url": f"{self.server.url}/{f'{key[0]}s/' * (key[0] != 'model')}{key[1]}"}, status)

    def _preupload(self, body, *key):
        def answer(path):
            lfs, held = path.endswith(_LARGE), self.server.repos[key].get(path)
            oid = None if held is None else _oid(held, lfs)
            return {"path": path, "uploadMode": "lfs" if lfs else "regular", "shouldIgnore": False, "oid": oid}

        self._send({"files": [answer(file["path"]) for file in json.loads(body)["files"]]})

    def _lfs_batch(self, body):
        def upload(item):
            return {**item, "actions": {"upload": {"href": f"{self.server.url}/blobs/{item['oid']}"}}}

        self._send({"objects": list(map(upload, json.loads(body)["objects"]))})

    def _commit(self, body, *key):
        with self.server.lock:
            files = dict(self.server.repos[key])
            for entry in map(json.loads, body.splitlines()):
                if (value := entry["value"]) and entry["key"] == "file":
                    files[value["path"]] = base64.b64decode(value["content"])
                elif entry["key"] == "lfsFile":
                    files[value["path"]] = self.server.blobs[value["oid"]]
                elif entry["key"] == "deletedFile" and files.pop(value["path"], None) is None:
                    return self._send({"error": "A file does not exist"}, 404, X_Error_Code="EntryNotFound")
            self.server.repos[key] = files
            self.server.commits += 1
            sha = self.server.head(key)
        return self._send({"commitOid": sha, "commitUrl": f"{self.server.url}/{key[1]}/commit/{sha}"})

    def _squash(self, body, *key):
        with self.server.lock:
            self.server.revisions[key].clear()
            self.server.head(key)
        self._send({})

    def _settings(self, body, *key):
        asked = json.loads(body)
        self.server.private[key] = asked.get("private") or asked.get("visibility") == "private"
        self._send({})

    def _at(self, key, revision):
        """The commit and its files; if there are none, the refusal has been sent."""
        with self.server.lock:
            if key not in self.server.repos:
                return self._send({"error": "Repository not found"}, 404, X_Error_Code="RepoNotFound"), None
            sha = self.server.head(key) if revision == "main" else revision
            if (files := self.server.revisions[key].get(sha)) is None:
                self._send({"error": "Invalid rev id"}, 404, X_Error_Code="RevisionNotFound")
        return sha, files

    def _describe(self, body, kind, repo, what, revision):
        sha, files = self._at((kind, repo), revision)
        if files is not None and what == "tree":
            self._send([_tree_entry(*file) for file in files.items()])
        elif files is not None:
            info = {"id": repo, "sha": sha, "private": self.server.private.get((kind, repo), True)}
            self._send(info | ({"runtime": {"stage": self.server.space_stage}} if kind == "space" else {}))

    def _download(self, body, kind, repo, revision, path):
        sha, files = self._at((kind or "model", repo), revision)
        if files is not None and path in files:
            self._send(files[path], ETag=f'"{_oid(files[path], lfs=True)}"', X_Repo_Commit=sha)
        elif files is not None:
            self._send({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=sha)

    def _manage_space(self, body, space, what):
        self.server.space_calls.append((space, what, json.loads(body or "{}")))
        self._send({} if what == "variables" else {"stage": "BUILDING"})

    def _jobs(self, body, namespace):
        if self.command == "GET":
            return self._send([job.info() for job in self.server.jobs if job.spec["namespace"] == namespace])
        job = self.server.add_job(json.loads(body) | {"namespace": namespace})
        return self._send({}, 504) if self.server.loses_job_answers else self._send(job.info())

    def _job(self, body, namespace, job_id, what):
        job = next((job for job in self.server.jobs if (job.spec["namespace"], job.id) == (namespace, job_id)), None)
        if job is None:
            return self._send({"error": "Job not found"}, 404)
        if what == "cancel":
            job.cancel()
        return self._logs(job) if what == "logs" else self._send(job.info())

    def _logs(self, job):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        sent, over = 0, False
        while not over:
            over = job.is_over or self.server.closed.wait(0.05)
            for line in job.lines[sent:]:
                self.wfile.write(f"data: {json.dumps({'data': line})}\n\n".encode())
                sent += 1
