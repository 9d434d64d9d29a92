"""A project's sensor and job, driven by hand on a real instance."""

import dagster as dg
from dagster._core.definitions.data_version import CachingStaleStatusResolver, StaleStatus
from dagster._core.loader import LoadingContextForTest

from molecule_assets.defs import project_definitions


class Ticker:
    def __init__(self, site, instance):
        self.site, self.instance, self.cursor = site, instance, None
        self.reload()

    def reload(self):
        self.definitions = project_definitions(self.site.root)
        self.job = self.definitions.resolve_job_def("build_release")
        self.sensor = self.definitions.resolve_sensor_def("sources_changed")

    def tick(self):
        """The run asked for, or else the reason for asking for none."""
        context = dg.build_sensor_context(self.instance, cursor=self.cursor, definitions=self.definitions)
        result = self.sensor.evaluate_tick(context)
        self.cursor = result.cursor
        for event in result.asset_events:  # as the daemon does
            self.instance.report_runless_asset_event(event)
        return result.run_requests[0] if result.run_requests else result.skip_message

    def run(self, request):
        return self.job.execute_in_process(request.run_config, self.instance, tags=request.tags, raise_on_error=False)

    def failure(self, request):
        """What the UI shows for a run that must fail."""
        return self.run(request).get_step_failure_events()[0].step_failure_data.user_failure_data.description

    def red(self):
        """The assets whose last planned run failed without making them."""
        entries = [record.asset_entry for record in self.instance.get_asset_records()]
        failed = {run.run_id for run in self.instance.get_runs() if run.is_failure}
        return [
            entry.asset_key
            for entry in entries
            if entry.last_run_id in failed and getattr(entry.last_materialization, "run_id", None) != entry.last_run_id
        ]

    def cancel(self, tags, job="build_release"):
        """Launch a run and terminate it before any step ends."""
        run = self.instance.create_run_for_job(self.definitions.resolve_job_def(job), tags=tags)
        self.instance.report_run_canceled(run)
        return run

    def check(self, name, asset="release"):
        """What the UI shows of a check: "skipped", "passed", or its severity and its problems."""
        record = self.instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(dg.AssetKey(asset), name))
        if record.status.value == "PLANNED":
            return "skipped"
        shown = record.evaluation
        return "passed" if shown.passed else f"{shown.severity.value}: {shown.metadata['problems'].value}"

    def unsynced(self):
        graph = self.definitions.resolve_asset_graph()
        resolver = CachingStaleStatusResolver(self.instance, graph, LoadingContextForTest(self.instance))
        return [
            (node.key.to_user_string(), partition)
            for node in graph.asset_nodes
            if node.is_materializable
            for partition in (node.partitions_def.get_partition_keys() if node.is_partitioned else [None])
            if resolver.get_status(node.key, partition) != StaleStatus.FRESH
        ]
