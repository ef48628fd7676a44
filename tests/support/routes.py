"""The daemon's HTTP routes, as its apps really have them."""

import re
import tempfile
from pathlib import Path

from fastapi import routing

from ranklog._base import Home
from ranklog_sidecar.serve.listeners.http import make_app
from ranklog_sidecar.serve.service import Service
from ranklog_sidecar.settings import Settings


def every_route():
    """Each as its method and its path, in which `run` stands for every parameter."""
    with tempfile.TemporaryDirectory() as directory:
        app = make_app(Service(Home(Path(directory)).prepare(), Settings()))
    routes = getattr(routing, "iter_route_contexts", iter)(app.routes)  # newer FastAPIs keep included routers nested
    return sorted(
        (method, re.sub(r"\{.*?\}", "run", route.path))
        for route in routes
        for method in getattr(route, "methods", None) or ["GET"]
        if method != "HEAD"
    )
