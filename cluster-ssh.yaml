# Your own Linux machines, over SSH: `ray up cluster-ssh.yaml`, then `platform search timit`. See docs/clusters.md.
# Replace each FILL_IN. Every machine needs sshd, rsync and python3 with pip; none needs a shared mount.
# `ray up` and `ray down` end EVERY Ray process of this login on these machines, not only the platform's.
# Searches and registered models stay on the head, in ~/speaker-platform/home.
cluster_name: own-machines
max_workers: 100  # Every machine listed is used, up to this many.
idle_timeout_minutes: 5
auth_mode: token

provider:
  head_ip: FILL_IN  # The head's address, as the workers reach it.
  worker_ips: [FILL_IN]  # The other machines, or [] if there are none.
  # external_head_ip: 203.0.113.7  # If this laptop reaches the head at another address.
  send_hf_token: false  # true copies your Hugging Face token to every machine, for gated weights.
  # Ray's provider for a list of machines, with the check.
  type: external
  module: speaker_platform.cluster.own_machines.Provider

auth:
  ssh_user: FILL_IN  # The same login on every machine.
  ssh_private_key: FILL_IN  # A key without a passphrase, made for this cluster: Ray copies it to the head.

# Ray finds each machine's cores and GPUs by itself.
head_node_type: machine
available_node_types:
  machine: {node_config: {}, resources: {}}

# Relative to where `ray up` is typed: the root of the checkout. Only these are sent, never data/.
file_mounts:
  ~/speaker-platform/code/pyproject.toml: pyproject.toml
  ~/speaker-platform/code/uv.lock: uv.lock
  ~/speaker-platform/code/README.md: README.md
  ~/speaker-platform/code/platform: platform
  ~/speaker-platform/code/trainers: trainers
  ~/speaker-platform/code/search_spaces: search_spaces
rsync_exclude: ["**/__pycache__"]
cluster_synced_files: []
initialization_commands: []
setup_commands:
  - bash ~/speaker-platform/code/platform/speaker_platform/cluster/node.sh install
head_setup_commands: []
worker_setup_commands: []
# Both take options of `ray start`. The head trains too, unless you add --num-cpus=0 --num-gpus=0.
head_start_ray_commands:
  - bash ~/speaker-platform/code/platform/speaker_platform/cluster/node.sh head
  # Ray looks for these words here, and without them warns that it will start nothing.
  - echo node.sh has run ray start with --autoscaling-config
worker_start_ray_commands:
  - bash ~/speaker-platform/code/platform/speaker_platform/cluster/node.sh worker
