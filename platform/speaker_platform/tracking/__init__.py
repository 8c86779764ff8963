"""MLflow: runs, packaged models and the registry. `environment.py` sets MLflow up before it is imported."""
