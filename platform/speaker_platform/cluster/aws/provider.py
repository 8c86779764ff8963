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

from speaker_platform.cluster.aws import account
from speaker_platform.cluster.aws.account import quota_problems
from speaker_platform.cluster.aws.role import ensure_profile, grant, head_policy
from speaker_platform.cluster.launching import DISCARD_UNSAVED, Config, Launching, refuse
from speaker_platform.errors import PlatformError

_warn = partial(click.echo, err=True)

_BLOCKS = ("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets")

_SSH = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22}


class Provider(Launching, AWSNodeProvider):
    """The node provider that cluster.yaml names: Ray's own for AWS, with the platform's checks and resources."""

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
            if head := account.running_head(config, ec2):
                account.key_of(head, config, ec2)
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
            if (head := account.running_head(config, ec2)) is None:
                return config
            try:
                config["auth"]["ssh_private_key"] = account.key_of(head, config, ec2)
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
            return super().create_node(node_config, {**tags, account.OWNER_TAG: starter}, count)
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
    _ensure_bucket(session.client("s3"), provider["bucket"], identity["Account"])

    head, iam = config["available_node_types"][config["head_node_type"]]["node_config"], session.client("iam")
    # A role that the file names is the user's, and is left as it is.
    role_is_ours = "IamInstanceProfile" not in head
    role = f"{name[:45]}-{provider['region']}"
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
    if any(account.is_another_key(key, pair, ec2) for pair in {node.get("KeyName") for node in nodes}):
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
            _allow_ssh_only_from(group, str(ipaddress.IPv4Network(provider["ssh_from"])))


def _ensure_bucket(s3: Any, name: str, owner: str) -> None:
    try:
        # The default name can be guessed, so a stranger could have made a bucket of that name.
        s3.head_bucket(Bucket=name, ExpectedBucketOwner=owner)
        return
    except ClientError as error:
        if error.response["Error"]["Code"] != "404":
            raise PlatformError(
                f"provider.bucket: {name} is not a usable bucket of account {owner}: {error}"
            ) from error
    region = s3.meta.region_name
    # S3 refuses to be told its first region.
    where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
    s3.create_bucket(Bucket=name, **where)
    s3.put_public_access_block(Bucket=name, PublicAccessBlockConfiguration=dict.fromkeys(_BLOCKS, True))


def _allow_ssh_only_from(group: Any, network: str) -> None:
    """Ray opens SSH to everyone in the group that it makes, and its settings can only add to that."""
    rules = [rule for rule in group.ip_permissions if _SSH.items() <= rule.items()]
    allowed = {each["CidrIp"] for rule in rules for each in rule["IpRanges"]}
    for other in allowed - {network}:
        group.revoke_ingress(IpPermissions=[{**_SSH, "IpRanges": [{"CidrIp": other}]}])
    if network not in allowed:
        group.authorize_ingress(IpPermissions=[{**_SSH, "IpRanges": [{"CidrIp": network}]}])
