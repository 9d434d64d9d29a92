"""A project's sensor and job, driven by hand on a real instance."""

import dagster as dg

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
