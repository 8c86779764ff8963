"""Ray's AWS provider, with a private bucket, a narrow role and SSH from one network in place of Ray's defaults."""

import ipaddress
import os
from functools import partial
from pathlib import Path
from typing import Any

import boto3
import click
from botocore.exceptions import BotoCoreError, ClientError
from ray.autoscaler._private.aws.config import SECURITY_GROUP_TEMPLATE, bootstrap_aws
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler.node_launch_exception import NodeLaunchException

from speaker_platform.cluster.aws import account, ownership
from speaker_platform.cluster.aws.bucket import ensure_bucket
from speaker_platform.cluster.aws.firewall import limit_ssh
from speaker_platform.cluster.aws.policy import head_policy
from speaker_platform.cluster.aws.quotas import quota_problems
from speaker_platform.cluster.aws.role import ensure_profile, grant
from speaker_platform.cluster.launching import DISCARD_UNSAVED, Config, Launching, refuse
from speaker_platform.errors import PlatformError

_warn = partial(click.echo, err=True)


class Provider(Launching, AWSNodeProvider):
    """What cluster.yaml names as its provider."""

    ray_type = "aws"
    is_cloud = True
    boot_seconds = 300
    ssh_advice = "If your public address has changed or was mistyped, put the right one in provider.ssh_from."

    @classmethod
    def problems(cls, config: Config) -> list[str]:
        if "region" not in config["provider"]:
            return ["provider.region: is missing"]
        if problems := account.ssh_from_problems(config):
            return problems
        try:
            session = _session(config)
            ec2 = session.client("ec2")
            if head := ownership.running_head(config, ec2):
                ownership.key_of(head, config, ec2)
            return list(account.node_problems(config, ec2)) or list(quota_problems(config, session, _warn))
        except PlatformError as error:
            return [str(error)]
        except (BotoCoreError, ClientError) as error:
            return [_cannot_reach(config, error)]

    @classmethod
    def completed(cls, config: Config) -> Config:
        try:
            return _with_resources(config, _session(config))
        except (BotoCoreError, ClientError) as error:
            raise PlatformError(f"no machine was started, because AWS refused the setup: {error}") from error

    @classmethod
    def located(cls, config: Config) -> Config:
        try:
            session = _session(config)
            ec2 = session.client("ec2")
            if (head := ownership.running_head(config, ec2)) is None:
                return config
            try:
                config["auth"]["ssh_private_key"] = ownership.key_of(head, config, ec2)
            except PlatformError as error:
                if os.environ.get(DISCARD_UNSAVED) == "1":
                    return config
                advice = f"If the key is lost, {DISCARD_UNSAVED}=1 lets `ray down` end the cluster without saving."
                raise PlatformError(f"{error} {advice}") from None
            # So that a laptop whose address has changed can still have the head saved.
            if not account.ssh_from_problems(config):
                _limit_ssh(config, session, [group["GroupId"] for group in head["SecurityGroups"]])
        except (BotoCoreError, ClientError) as error:
            raise PlatformError(f"{_cannot_reach(config, error)} Any machines are still running.") from error
        return config

    def create_node(self, node_config: Config, tags: dict[str, str], count: int) -> Any:
        starter = _session({"provider": self.provider_config}).client("sts").get_caller_identity()["Arn"]
        try:
            return super().create_node(node_config, {**tags, ownership.OWNER_TAG: starter}, count)
        except NodeLaunchException as error:
            raise click.ClickException(f"EC2 did not start the head: {error.category}: {error.description}") from None


def _session(config: Config) -> Any:
    return boto3.Session(region_name=config["provider"].get("region"), **config["provider"].get("aws_credentials", {}))


def _cannot_reach(config: Config, error: Exception) -> str:
    region, cause = config["provider"].get("region"), str(error).rstrip(".")
    return f"AWS in {region}: {cause}. Check provider.region, and `aws login` or `aws configure`."


def _with_resources(config: Config, session: Any) -> Config:
    provider, name = config["provider"], f"speaker-platform-{config['cluster_name']}"
    identity = session.client("sts").get_caller_identity()
    provider.setdefault("bucket", f"speaker-platform-{identity['Account']}-{provider['region']}")
    # Ray copies the key to the head, so it should open no other cluster.
    provider.setdefault("key_pair", {"key_name": name})
    ensure_bucket(session.client("s3"), provider["bucket"], identity["Account"])

    head, iam = config["available_node_types"][config["head_node_type"]]["node_config"], session.client("iam")
    # A role that the file names is the user's, and is left as it is.
    role_is_ours, role = "IamInstanceProfile" not in head, f"{name[:45]}-{provider['region']}"
    if role_is_ours:
        head["IamInstanceProfile"] = {"Arn": ensure_profile(iam, role)}
    try:
        config = bootstrap_aws(config)
    except ValueError as error:
        raise PlatformError(f"no machine was started, because of a node_config: {error}") from error

    nodes = [each["node_config"] for each in config["available_node_types"].values()]
    _limit_ssh(config, session, [group for node in nodes for group in node["SecurityGroupIds"]])
    ec2, key = session.client("ec2"), Path(config["auth"]["ssh_private_key"]).expanduser()
    problems = list(account.launch_problems(config, ec2))
    if any(ownership.is_another_key(key, pair, ec2) for pair in {node.get("KeyName") for node in nodes}):
        problems.append(f"{key} is not the key that EC2 has under its name in {provider['region']}; move the file away")
    refuse(problems)
    if role_is_ours:
        grant(iam, role, head_policy(config, session, partition=identity["Arn"].split(":")[1]))
    return config


def _limit_ssh(config: Config, session: Any, group_ids: list[str]) -> None:
    """Only in the group that Ray makes. One that a node_config or its launch template names is the user's."""
    provider = config["provider"]
    ours = provider.get("security_group", {}).get("GroupName", SECURITY_GROUP_TEMPLATE.format(config["cluster_name"]))
    for group in map(session.resource("ec2").SecurityGroup, set(group_ids)):
        if group.group_name == ours:
            limit_ssh(group, str(ipaddress.IPv4Network(provider["ssh_from"])))
