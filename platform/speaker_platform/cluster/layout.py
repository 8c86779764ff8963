"""Where things are on a cluster's machines. Paths start at the login's home; node.sh and the cluster files agree."""

NODE_SCRIPT = "speaker-platform/code/platform/speaker_platform/cluster/node.sh"
HF_TOKEN = "speaker-platform/hf_token"
UPLOADS = "speaker-platform/uploads"
REQUESTS = "speaker-platform/requests"
# What `ray up` leaves on the head: the cluster file with every default filled in.
LAUNCHED_CONFIG = "ray_bootstrap_config.yaml"
# In the head's platform home, while saving fails: the reason.
SAVE_PROBLEM = "save-problem.txt"

# Both on loopback. Not MLflow's usual 5000, which a `platform ui` on the same machine would take.
MLFLOW_PORT = 5055
DASHBOARD_PORT = 8265
DASHBOARD = f"http://127.0.0.1:{DASHBOARD_PORT}"
