"""Ray's AWS provider, with a private bucket, a narrow role and SSH from one network in place of Ray's defaults."""

import ipaddress
from collections.abc import Iterator
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError
from botocore.validate import validate_parameters
from ray.autoscaler._private.aws.config import bootstrap_aws
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

from speaker_platform.cluster.aws.bucket import ensure_bucket
from speaker_platform.cluster.aws.firewall import limit_ssh
from speaker_platform.cluster.aws.role import ensure_profile, grant, head_policy
from speaker_platform.cluster.launching import Config, Launching
from speaker_platform.errors import PlatformError


class Provider(Launching, AWSNodeProvider):
    ray_type = "aws"
    is_cloud = True

    @classmethod
    def problems(cls, config: Config) -> list[str]:
        provider = config["provider"]
        if "region" not in provider:
            return ["provider.region: is missing"]
        try:
            if ipaddress.IPv4Network(str(provider.get("ssh_from"))).prefixlen == 0:
                return ["provider.ssh_from: would open SSH to the whole internet; give your own address or network"]
        except ValueError:
            return [f"provider.ssh_from: expected an address such as 203.0.113.7/32, not {provider.get('ssh_from')}"]
        try:
            return list(_node_problems(config, boto3.client("ec2", provider["region"])))
        except (BotoCoreError, ClientError) as error:
            return [f"AWS in {provider['region']}: {error}. Check provider.region and `aws configure`."]

    @classmethod
    def completed(cls, config: Config) -> Config:
        try:
            return _with_resources(config, boto3.Session(region_name=config["provider"]["region"]))
        except (BotoCoreError, ClientError) as error:
            raise PlatformError(f"no machine was started, because AWS refused the setup: {error}") from error


def _node_problems(config: Config, ec2: Any) -> Iterator[str]:
    """Ray's schema does not look inside node_config, so a mistake in a worker's would only show on the head."""
    shape = ec2.meta.service_model.operation_model("RunInstances").input_shape
    for name, node_type in config["available_node_types"].items():
        place, node = f"available_node_types.{name}.node_config", node_type["node_config"]
        try:
            known = {key: value for key, value in node.items() if key != "SubnetIds"}
            validate_parameters({**known, "MinCount": 1, "MaxCount": 1}, shape)
        except ParamValidationError as error:
            yield from (f"{place}: {line.partition(', must be one of')[0]}" for line in str(error).splitlines()[1:])
        wanted = [{"Name": "instance-type", "Values": [str(node.get("InstanceType"))]}]
        if not ec2.describe_instance_type_offerings(Filters=wanted)["InstanceTypeOfferings"]:
            yield f"{place}.InstanceType: {config['provider']['region']} has no {node.get('InstanceType')}"


def _with_resources(config: Config, session: Any) -> Config:
    provider, name = config["provider"], f"speaker-platform-{config['cluster_name']}"
    identity = session.client("sts").get_caller_identity()
    provider.setdefault("bucket", f"speaker-platform-{identity['Account']}-{provider['region']}")
    # Ray copies the key to the head, so it should open no other cluster.
    provider.setdefault("key_pair", {"key_name": name})
    ensure_bucket(session.client("s3"), provider["bucket"], identity["Account"])

    nodes = {kind: each["node_config"] for kind, each in config["available_node_types"].items()}
    head, iam = nodes[config["head_node_type"]], session.client("iam")
    # A role or a group that the file names is the user's, and is left as it is.
    role_is_ours, in_our_group = (
        "IamInstanceProfile" not in head,
        [k for k in nodes if "SecurityGroupIds" not in nodes[k]],
    )
    role = f"{name[:45]}-{provider['region']}"
    if role_is_ours:
        head["IamInstanceProfile"] = {"Arn": ensure_profile(iam, role)}
    config = bootstrap_aws(config)

    groups = {kind: each["node_config"]["SecurityGroupIds"] for kind, each in config["available_node_types"].items()}
    for group in {group for kind in in_our_group for group in groups[kind]}:
        limit_ssh(session.resource("ec2").SecurityGroup(group), str(ipaddress.IPv4Network(provider["ssh_from"])))
    if role_is_ours:
        grant(iam, role, head_policy(config, partition=identity["Arn"].split(":")[1]))
    return config
