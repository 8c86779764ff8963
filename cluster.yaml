# An autoscaling cluster on AWS: `ray up cluster.yaml`, then `platform search timit`. See docs/clusters.md.
# Replace the one FILL_IN. `ray up` checks the file and your account before it starts a machine.
# `ray down cluster.yaml` ends the machines. Searches and registered models stay in the bucket.
cluster_name: speakers
max_workers: 4
idle_timeout_minutes: 5
auth_mode: token

provider:
  ssh_from: FILL_IN  # Your public address or network, such as 203.0.113.7/32. Nothing else can connect.
  region: us-west-2
  # bucket: my-bucket  # Default: speaker-platform-ACCOUNT-REGION, made private if it does not exist.
  cache_stopped_nodes: false
  send_hf_token: false  # true copies your Hugging Face token to every machine, for gated weights.
  # Ray's AWS provider, with the check, a narrow role and a narrow security group.
  type: external
  module: speaker_platform.cluster.aws.provider.Provider

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:  # Holds the corpora and the feature cache.
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true}}
  gpu:
    min_workers: 0
    resources: {}
    node_config:
      InstanceType: g5.xlarge
      # InstanceMarketOptions: {MarketType: spot}  # Cheaper. A reclaimed worker's trials go on from checkpoints.
      ImageId: *image
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}}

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
head_start_ray_commands:
  - bash ~/speaker-platform/code/platform/speaker_platform/cluster/node.sh head
  # Ray looks for these words here, and without them warns that it will start nothing.
  - echo node.sh has run ray start with --autoscaling-config
worker_start_ray_commands:
  - bash ~/speaker-platform/code/platform/speaker_platform/cluster/node.sh worker
