"""Real servers on 127.0.0.1, for the length of a test."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support import unavailable, wait_for

LOCATION = {"repositoryLocationName": "molecule_assets.definitions", "repositoryName": "__repository__"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def server_log(site):
    return (site.root / "server.log").read_text()


@contextmanager
def serving(site, *command, **options):
    with (site.root / "server.log").open("w") as log:
        process = site.start(*command, stdout=log, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        family = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        for survivor in psutil.wait_procs([psutil.Process(process.pid), *family], timeout=20)[1]:
            with suppress(psutil.NoSuchProcess):
                survivor.kill()
        print(server_log(site)[-4000:])


@contextmanager
def serving_ui(site):
    """The address of `molecule-assets ui`."""
    url = f"http://127.0.0.1:{free_port()}"

    def answers():
        with suppress(OSError):
            return urllib.request.urlopen(f"{url}/server_info", timeout=5)

    with serving(site, "molecule-assets", "ui", "--port", url.rpartition(":")[2]) as process:
        wait_for(answers, 180)
        listening = set()
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                listening |= {one.laddr.ip for one in child.net_connections() if one.status == psutil.CONN_LISTEN}
        assert listening == {"127.0.0.1"}
        yield url


def graphql(url, query, **variables):
    body = json.dumps({"query": query, "variables": variables}).encode()
    request = urllib.request.Request(f"{url}/graphql", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=120) as response:
        return json.load(response)["data"]


def launch(url, tags, config, job="build_release"):
    """Run the job as the UI's Launch button does, and return how it ended."""
    parameters = {
        "selector": LOCATION | {"jobName": job},
        "runConfigData": config,
        "executionMetadata": {"tags": [{"key": key, "value": value} for key, value in tags.items()]},
    }
    mutation = (
        "mutation($p: ExecutionParams!) { launchRun(executionParams: $p) { ... on LaunchRunSuccess { run { id } } } }"
    )
    run = graphql(url, mutation, p=parameters)["launchRun"]["run"]["id"]
    query = "query($id: ID!) { runOrError(runId: $id) { ... on Run { status } } }"
    return wait_for(lambda: {graphql(url, query, id=run)["runOrError"]["status"]} & {"SUCCESS", "FAILURE"}, 400).pop()


@contextmanager
def postgres():
    """The URL of a new server of Debian's PostgreSQL, which refuses to run as root."""
    if not (found := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))):
        unavailable("PostgreSQL's server is not installed")
    programs, port = found[-1].parent, free_port()
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "check": True, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:
            shutil.chown(folder, "postgres")
            options["user"] = "postgres"
        subprocess.run(
            [programs / "initdb", "-D", "data", "-U", "dagster", "-A", "trust", "-E", "UTF8", "-N"], **options
        )
        settings = f"-h 127.0.0.1 -p {port} -k {folder} -F"
        subprocess.run([programs / "pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", settings], **options)
        try:
            yield f"postgresql://dagster@127.0.0.1:{port}/postgres"
        finally:
            subprocess.run([programs / "pg_ctl", "stop", "-D", "data", "-m", "immediate"], **options)
