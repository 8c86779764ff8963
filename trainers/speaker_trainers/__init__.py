"""Audio in, trained model out. Knows nothing of Ray, Optuna or MLflow."""
