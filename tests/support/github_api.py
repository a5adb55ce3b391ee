"""The parts of GitHub's REST API that pinbump calls, on loopback, as its documentation describes them."""

import itertools
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

REPOSITORY = "owner/project"
SIGNATURE = "c2lnbmVkLWFkZHJlc3M"
BOT = {"login": "github-actions[bot]", "type": "Bot"}


@dataclass
class Artifact:
    name: str
    run: int
    data: bytes = b""
    branch: str = "main"
    fork: bool = False
    expired: bool = False

    def listed(self):
        origin = {"id": self.run, "head_branch": self.branch, "repository_id": 1}
        origin["head_repository_id"] = 2 if self.fork else 1
        return {"name": self.name, "expired": self.expired, "workflow_run": origin}


class Refused(Exception):
    pass


class Redirect(Exception):
    pass


class GitHub:
    def __init__(self):
        self.issues = []  # pull requests too, as in the real API
        self.comments = []
        self.artifacts = []
        self.jobs = []
        self.runs = []
        self.parents = {}  # of each commit
        self.logs = {}  # by job: its text, or the status that asking for it gives
        self.downloads = []  # (job, the Authorization that the log's store was sent)
        self.login = ""  # of a person's token
        self.faults = []  # (status, message, headers) for the next requests
        self.requests = []
        self._tokens = {}
        self._ids = itertools.count(1)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.github = self
        self.url = self.links_to = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def token(self, permissions):
        self._tokens[token := f"ghs_{next(self._ids)}"] = permissions
        return token

    def add_issue(self, user=BOT, **fields):
        self.issues.append({"number": next(self._ids), "state": "open", "user": user, "body": None, **fields})
        return self.issues[-1]

    def add_comment(self, number, body, user=BOT):
        self.comments.append({"id": next(self._ids), "on": number, "user": user, "body": body})
        return self.comments[-1]

    def ancestry(self, commit):
        if commit not in self.parents:
            raise Refused(404, "Not Found")
        return list(dict.fromkeys([commit, *(c for p in self.parents[commit] for c in self.ancestry(p))]))

    def answer(self, method, path, query, fields, token):
        """The key that a list comes under, if any, and the answer."""
        if token not in self._tokens:
            raise Refused(401, "Bad credentials")
        if len(fields.get("body", "")) > 65_536 or len(fields.get("title", "")) > 256:
            raise Refused(422, "Validation Failed")

        user = {"login": self.login} if self.login else BOT

        def needs(scope):
            if self._tokens[token].get(scope) not in ("write", *(["read"] if method == "GET" else [])):
                raise Refused(403, "Resource not accessible by integration")

        def issue(number):
            if not (found := next((each for each in self.issues if each["number"] == int(number)), None)):
                raise Refused(404, "Not Found")
            needs("pull-requests" if "pull_request" in found else "issues")
            return found

        def chosen(items, **keys):
            return [i for i in items if all(query.get(k, get(i)) == get(i) for k, get in keys.items())]

        if path == "/user":
            if not self.login:
                raise Refused(403, "Resource not accessible by integration")
            return "", {"login": self.login}
        match method, *path.removeprefix(f"/repos/{REPOSITORY}/").split("/"):
            case "GET", "actions", "artifacts":
                needs("actions")
                return "artifacts", [a.listed() for a in chosen(self.artifacts[::-1], name=lambda a: a.name)]
            case "GET", "actions", "runs", run, "jobs":
                needs("actions")
                jobs = [job for job in self.jobs if job["run_id"] == int(run)]
                last = max((job["run_attempt"] for job in jobs), default=0)
                return "jobs", [j for j in jobs if query.get("filter") == "all" or j["run_attempt"] == last]
            case "GET", "actions", "runs":
                needs("actions")
                return "workflow_runs", chosen(self.runs[::-1], head_sha=lambda run: run["head_sha"])
            case "GET", "actions", "jobs", job, "logs":
                needs("actions")
                if isinstance(log := self.logs.get(int(job), 404), int):
                    raise Refused(log, "Gone" if log == 410 else "Not Found")
                raise Redirect(f"{self.url}/store/{job}?sig={SIGNATURE}")
            case "GET", "commits":
                needs("contents")
                commits = self.ancestry(query["sha"])
                return "", [{"sha": c, "parents": [{"sha": p} for p in self.parents[c]]} for c in commits]
            case "GET", "compare", commits:
                needs("contents")
                base, head = map(self.ancestry, commits.split("..."))
                return "", {"merge_base_commit": {"sha": next(each for each in head if each in base)}}
            case "GET", "pulls", number:
                return "", issue(number)
            case "GET", "issues":
                needs("issues")
                keys = {"state": lambda i: i["state"], "creator": lambda i: i["user"]["login"]}
                return "", chosen(self.issues[::-1], **keys)
            case "POST", "issues":
                needs("issues")
                return "", self.add_issue(**fields)
            case "PATCH", "issues" | "pulls", number:
                issue(number).update(fields)
                return "", issue(number)
            case "GET", "issues", number, "comments":
                number = issue(number)["number"]
                return "", [comment for comment in self.comments if comment["on"] == number]
            case "POST", "issues", number, "comments":
                return "", self.add_comment(issue(number)["number"], fields["body"], user)
            case "PATCH", "issues", "comments", number:
                comment = next(each for each in self.comments if each["id"] == int(number))
                issue(comment["on"])
                comment.update(fields)
                return "", comment
            case "GET", "pulls":
                needs("pull-requests")
                pulls = [each for each in self.issues if "pull_request" in each]
                keys = {"state": lambda p: p["state"], "base": lambda p: p["base"]}
                return "", chosen(pulls, head=_label, **keys)
            case "POST", "pulls":
                needs("pull-requests")
                return "", self.add_issue(pull_request={}, **fields)
        raise Refused(404, "Not Found")


def _label(pull):
    return f"owner:{pull['head']}" if isinstance(pull["head"], str) else pull["head"]["label"]


def served_github():
    with GitHub() as github:
        yield github


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, value, headers):
        body = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.send_response(status)
        for name, text in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(text))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        github, url = self.server.github, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        fields = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        github.requests.append((self.command, url.path))
        if github.faults:
            status, message, headers = github.faults.pop(0)
            return self.reply(status, {"message": message}, headers)
        if url.path.startswith("/store/"):
            job = int(url.path.removeprefix("/store/"))
            github.downloads.append((job, self.headers.get("Authorization")))
            log = github.logs[job]
            return self.reply(*log(self.path)) if callable(log) else self.reply(200, log.encode(), {})
        # Links to further pages name the repository by its id.
        path = re.sub("^/repositories/1/", f"/repos/{REPOSITORY}/", url.path)
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        try:
            under, answer = github.answer(self.command, path, query, fields, token)
        except Redirect as redirect:
            return self.reply(302, b"", {"Location": redirect.args[0]})
        except Refused as refused:
            return self.reply(refused.args[0], {"message": refused.args[1]}, {"x-ratelimit-remaining": 999})
        if not isinstance(answer, list):
            return self.reply(201 if self.command == "POST" else 200, answer, {})
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        items = answer[size * (page - 1) : size * page]
        following = path.replace(f"/repos/{REPOSITORY}/", f"{github.links_to}/repositories/1/")
        link = {"Link": f'<{following}?{urlencode(query | {"page": page + 1})}>; rel="next"'}
        body = {"total_count": len(answer), under: items} if under else items
        return self.reply(200, body, link if len(answer) > size * page else {})

    do_POST = do_PATCH = do_GET
