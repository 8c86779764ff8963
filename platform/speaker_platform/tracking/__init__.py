"""MLflow: runs, packaged models and the registry."""

import os

# MLflow reads these on import.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
# A blind retry could create a run twice. The mirror retries instead, after looking at what arrived.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
# Otherwise a model carries the pyproject.toml and uv.lock of whatever folder the search was started in.
os.environ["MLFLOW_UV_AUTO_DETECT"] = "false"
