# Dagster's own commands read this when DAGSTER_HOME is not set.
telemetry:
  enabled: false
