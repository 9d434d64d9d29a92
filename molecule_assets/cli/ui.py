"""`ui`: Dagster's webserver and daemon for one project, on this machine only."""

import json
import os
import signal
import socket
import subprocess
import sys
import urllib.request
from argparse import Namespace
from contextlib import suppress

from molecule_assets.defs import project_definitions
from molecule_assets.defs.instance import open_instance
from molecule_assets.errors import MoleculeError
from molecule_assets.recipe import Project, load_project
from molecule_assets.store.objects import Store
from molecule_assets.terminal import say

HOST = "127.0.0.1"
WATCH_SECONDS = 2


def ui(arguments: Namespace) -> None:
    project = load_project(arguments.project)
    project_definitions(project)  # a bad schedule is a plain error here, and a stack trace in the UI
    _require_free(arguments.port)
    with open_instance(Store.of(project.root)) as instance:
        home = os.environ.get("DAGSTER_HOME") or instance.root_directory
    url = f"http://{HOST}:{arguments.port}"
    say(f"Serving {project.root} at {url} in a few seconds. Ctrl-C stops it.")
    command = ["dev", "--module-name", "molecule_assets.definitions", "--host", HOST, "--port", str(arguments.port)]
    for stop in (signal.SIGINT, signal.SIGTERM):  # started in the background, we and Dagster would ignore SIGINT
        signal.signal(stop, signal.default_int_handler)
    server = subprocess.Popen(
        [sys.executable, "-m", "dagster", *command, "--log-level", "warning"],
        cwd=home,
        env=os.environ | {"DAGSTER_HOME": home, "MOLECULE_PROJECT": str(project.root), "PYTHONWARNINGS": "ignore"},
    )
    try:
        _reload_when_needed(server, project, url)
    except KeyboardInterrupt:
        server.send_signal(signal.SIGINT)
        server.wait()
    else:
        raise MoleculeError(f"Dagster stopped with status {server.returncode}. Its messages are above.")


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise MoleculeError(f"Cannot serve on port {port} ({error}). Choose another with --port.") from None


def _reload_when_needed(server: subprocess.Popen[bytes], loaded: Project, url: str) -> None:
    """Partitions and the schedule are fixed when definitions load, so reload when the recipe changes them."""
    while True:
        with suppress(subprocess.TimeoutExpired):
            server.wait(WATCH_SECONDS)
            return
        with suppress(MoleculeError, OSError):  # a half-edited recipe, or a server still starting: try again
            project = load_project(loaded.root)
            if (project.domains, project.recipe.schedule) != (loaded.domains, loaded.recipe.schedule):
                body = json.dumps({"query": "mutation { reloadWorkspace { __typename } }"}).encode()
                request = urllib.request.Request(f"{url}/graphql", body, {"Content-Type": "application/json"})
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60).close()
                say(f"Reloaded the definitions. The domains are: {', '.join(project.domains)}.")
                loaded = project
