"""A real Dask scheduler and real worker processes, all on 127.0.0.1."""

import json
import os
import subprocess

from molecule_assets.engine.cluster import ClusterWorkers
from molecule_assets.store.objects import Store
from tests.support import Site, wait_for


class Cluster:
    def __init__(self, folder):
        self.site, self.processes = Site(folder), []
        self.scheduler = self.start("scheduler", "--port", 0, "--scheduler-file", "scheduler.json")
        wait_for(lambda: (folder / "scheduler.json").exists() and (folder / "scheduler.json").stat().st_size)
        self.address = json.loads((folder / "scheduler.json").read_text())["address"]

    def start(self, *arguments, **environment):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.processes.append(self.site.start("dask", *arguments, *local, env=os.environ | environment, **quiet))
        return self.processes[-1]

    def add_worker(self, **environment):
        return self.start("worker", self.address, "--no-nanny", "--nthreads", 1, DASK_TEST_WORKER="1", **environment)

    def workers_for(self, site):
        return ClusterWorkers(self.address, Store.of(site.root))
