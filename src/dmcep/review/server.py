"""The web application of `dmcep review`."""

import time
from pathlib import Path
from typing import Any

import waitress
from flask import Flask, Response, abort, request, send_from_directory
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from dmcep.core.errors import DmcepError
from dmcep.review.snapshot import Snapshots
from dmcep.service.evidence import picture_files
from dmcep.service.kept_frames import LATEST
from dmcep.service.layout import camera_folders
from dmcep.service.report import alarm_lines, summary_lines
from dmcep.service.settings import Corrections
from dmcep.service.store import valid_text
from dmcep.service.verdicts import Verdict, read_verdicts, save_verdicts

HOST = "127.0.0.1"
LONGEST_NOTE = 2000
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_LARGEST_REQUEST = 2**16


def listen(run: Path, port: int, corrections: Corrections | None = None) -> Any:
    """A server on loopback, with `effective_port`, `run()` and `close()`. Port 0 is any port."""
    app = create_app(run, corrections)
    try:
        return waitress.create_server(
            app, host=HOST, port=port, threads=8, max_request_body_size=_LARGEST_REQUEST
        )
    except OSError as error:
        raise DmcepError(
            f"Port {port} cannot be used ({error.strerror}). Choose another with --port."
        ) from error


def create_app(run: Path, corrections: Corrections | None = None) -> Flask:
    app, snapshots, home = Flask(__name__), Snapshots(run, corrections), run.resolve()
    # Another site can point its own name at 127.0.0.1, and would then pass for the same origin.
    app.config["TRUSTED_HOSTS"] = [HOST, "localhost"]

    @app.before_request
    def refuse_other_sites() -> None:
        own = f"http://{request.host}"
        fetched_by = request.headers.get("Sec-Fetch-Site", "none")
        if request.headers.get("Origin", own) != own or fetched_by not in ("same-origin", "none"):
            abort(403, f"Requests from other sites are refused. Enter {own} in the address bar.")

    @app.after_request
    def with_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(HTTPException)
    @app.errorhandler(DmcepError)
    def explain(error: Exception) -> Response:
        text, status = getattr(error, "description", str(error)), getattr(error, "code", 500)
        return Response(valid_text(text), status, mimetype="text/plain")

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("review.html")

    @app.get("/findings")
    def findings() -> Response:
        latest = snapshots.latest()
        return Response(latest.listing, 200, {"X-Version": str(latest.version)}, "application/json")

    @app.get("/status")
    def status() -> ResponseReturnValue:
        latest = snapshots.refresh()
        rate = latest.summary.telemetry
        return {
            "running": latest.running,
            "fps": rate and rate["fps"],
            "age_s": time.time() - latest.time_s,
            "lines": summary_lines(latest.summary)[: 2 + len(latest.summary.cameras)],
            "alarms": alarm_lines(latest.summary),
            "cameras": [name or "" for name in camera_folders(run)],
            "version": latest.version,
        }

    @app.get("/latest")
    def latest_picture() -> Response:
        folder = camera_folders(home).get(request.args.get("camera") or None) or abort(404)
        return send_from_directory(folder, LATEST, conditional=False)

    @app.get("/findings/<key>/<any(frame, gray, depth):kind>.jpg")
    def picture(key: str, kind: str) -> Response:
        finding = snapshots.latest().findings.get(key) or abort(404)
        close_ups = picture_files(run, finding.evidence)
        paths = [x.as_posix() for x in close_ups if x.stem.endswith(kind)]
        path = finding.picture if kind == "frame" else next(iter(paths), None)
        return send_from_directory(home, path or abort(404), mimetype="image/jpeg")

    @app.get("/verdicts")
    def verdicts() -> ResponseReturnValue:
        return {key: vars(verdict) for key, verdict in read_verdicts(run).items()}

    @app.put("/verdicts/<key>")
    def give_verdict(key: str) -> ResponseReturnValue:
        latest = snapshots.latest()
        if key not in latest.findings:
            abort(404, "This run has no such finding. Load the page again.")
        verdict = _parsed(request.get_json(), latest.classes)
        save_verdicts(run, {key: verdict})
        return vars(verdict)

    return app


def _parsed(content: object, classes: list[str]) -> Verdict:
    if not isinstance(content, dict) or content.keys() - {"verdict", "name", "note"}:
        abort(400, "Send an object with `verdict`, and if needed `name` and `note`.")
    verdict, name, note = content.get("verdict"), content.get("name"), content.get("note", "")
    if verdict not in ("confirmed", "rejected", "relabelled", None):
        abort(400, "`verdict` must be confirmed, rejected, relabelled or null.")
    if name not in (classes if verdict == "relabelled" else [None]):
        abort(400, "`name` must be one of the model's classes, and goes only with relabelled.")
    if not isinstance(note, str) or len(note) > LONGEST_NOTE:
        abort(400, f"`note` must be text of at most {LONGEST_NOTE} characters.")
    return Verdict(verdict, name, valid_text(note))
