"""Servers on loopback, and ways to watch real processes."""

import contextlib
import json
import logging
import subprocess
import sys
import threading
import time
import urllib.request

import psutil
from werkzeug import Request, Response
from werkzeug.serving import make_server


def until(condition):
    """Waits for `condition()` to be true, and returns its value."""
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def started(*arguments, cwd, before=""):
    """Starts the `sweep` command, and kills it after the block. `before` is Python for it to run first."""
    program = f"{before}\nfrom sweep.cli import app\napp()"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program, *map(str, arguments)], cwd=cwd, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def ended(process, status=0):
    """Waits for a command to exit with this status and no traceback, and returns what it printed."""
    output, errors = process.communicate(timeout=120)
    assert process.returncode == status and "Traceback" not in errors, errors
    return output + errors


@contextlib.contextmanager
def dask_cluster(workers, threads=1):
    import distributed

    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            processes=True,
            silence_logs=logging.CRITICAL,
            **options,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


class Server:
    """An HTTP server on loopback. A subclass defines `answer`, its WSGI application."""

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = make_server("127.0.0.1", 0, self.answer, threaded=True)
        self.address = f"127.0.0.1:{self._server.port}"
        self.endpoint = f"http://{self.address}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class MockS3(Server):
    """An S3 server that can be made to fail.

    `refuses(method, path)` makes requests fail. `requests` has the WSGI environment of each.
    """

    def __init__(self):
        from moto.server import create_backend_app

        self.refuses = lambda method, path: False
        self.requests = []
        self._app = create_backend_app("s3")
        super().__init__()

    def make_bucket(self, name):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(urllib.request.Request(f"{self.endpoint}/{name}", method="PUT")).close()

    def answer(self, request, respond):
        self.requests.append(request)
        if self.refuses(request["REQUEST_METHOD"], request["PATH_INFO"]):
            respond("403 Forbidden", [("Content-Length", "0")])  # which Arrow does not retry by itself
            return []
        return self._app(request, respond)


class MockGcs(Server):
    """A Google Cloud Storage server with one bucket, named "bucket", and its token server at `/token`.

    `fault(request)` can return an HTTP status to answer with, or block to keep the server silent.
    """

    def __init__(self):
        self.fault = lambda request: None
        self.objects = {}
        self._uploads = {}
        super().__init__()

    def answer(self, environ, respond):
        request = Request(environ)
        request.get_data()
        status = self.fault(request)
        response = Response(status=status) if status else self._route(request)
        return response(environ, respond)

    def _route(self, request):
        match request.method, request.path.split("/", 6)[1:]:
            case "POST", ["token"]:
                return _json(access_token="test", token_type="Bearer", expires_in=3600)
            case "GET", ["storage", "v1", "b", "bucket"]:
                return _json(name="bucket")
            case "GET", ["storage", "v1", "b", "bucket", "o"]:
                return self._list(request.args.get("prefix", ""))
            case "GET", ["storage", "v1", "b", "bucket", "o", name] if name in self.objects:
                if request.args.get("alt") != "media":
                    return _json(**self._metadata(name))
                content = self.objects[name]
                return Response(content).make_conditional(request, "bytes", len(content))
            case "DELETE", ["storage", "v1", "b", "bucket", "o", name] if name in self.objects:
                del self.objects[name]
                return Response(status=204)
            case "POST", ["upload", "storage", "v1", "b", "bucket", "o"]:
                name = request.args.get("name") or json.loads(request.data)["name"]
                self._uploads[name] = b""
                return Response(headers={"Location": f"{self.endpoint}/session?name={name}"})
            case "PUT", ["session"]:
                return self._receive(request.args["name"], request)
        return Response(status=404)

    def _list(self, prefix):
        return _json(items=[self._metadata(name) for name in sorted(self.objects) if name.startswith(prefix)])

    def _metadata(self, name):
        return {"bucket": "bucket", "name": name, "size": len(self.objects[name]), "generation": 1}

    def _receive(self, name, request):
        self._uploads[name] += request.data
        if request.headers["Content-Range"].endswith("/*"):  # more is to come
            return Response(status=308, headers={"Range": f"bytes=0-{len(self._uploads[name]) - 1}"})
        self.objects[name] = self._uploads.pop(name)
        return _json(**self._metadata(name))


def _json(**fields):
    return Response(json.dumps(fields), mimetype="application/json")
