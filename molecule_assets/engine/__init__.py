"""Tasks, and running them: in the store's cache, on local workers or on a cluster. The engine knows no stage."""
