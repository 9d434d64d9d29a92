"""The stages of a build, one verb to a file or folder. graph.py lists them, and none knows of Dagster."""
