"""The steps of a build, as plain functions. Each asset calls one; none knows of Dagster."""
