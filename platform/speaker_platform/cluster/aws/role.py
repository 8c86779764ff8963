"""The head's role: it may start and end this cluster's workers and use this cluster's folder. Workers have no role."""

import json
import time
from contextlib import suppress
from typing import Any

from ray.autoscaler.tags import TAG_RAY_CLUSTER_NAME

# EC2 refuses a profile that it has not yet heard of, and offers nothing to wait on.
PROPAGATION_SECONDS = 15
_LAUNCH_PARTS = ("subnet", "key-pair", "volume", "network-interface", "spot-instances-request", "image", "snapshot")


def ensure_profile(iam: Any, name: str) -> str:
    """Returns its ARN."""
    trust = {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}
    with suppress(iam.exceptions.EntityAlreadyExistsException):
        iam.create_role(RoleName=name, AssumeRolePolicyDocument=_document([trust]))
    with suppress(iam.exceptions.EntityAlreadyExistsException):
        iam.create_instance_profile(InstanceProfileName=name)
    profile = iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"]
    if not profile["Roles"]:
        iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)
        time.sleep(PROPAGATION_SECONDS)
    return profile["Arn"]


def grant(iam: Any, role: str, statements: list[dict[str, Any]]) -> None:
    iam.put_role_policy(RoleName=role, PolicyName="head", PolicyDocument=_document(statements))


def head_policy(config: dict[str, Any], *, partition: str) -> list[dict[str, Any]]:
    name, region = config["cluster_name"], config["provider"]["region"]
    ec2, bucket = f"arn:{partition}:ec2:{region}:*", f"arn:{partition}:s3:::{config['provider']['bucket']}"
    nodes = [each["node_config"] for each in config["available_node_types"].values()]
    groups = sorted({f"{ec2}:security-group/{group}" for node in nodes for group in node["SecurityGroupIds"]})
    instances = [f"{ec2}:instance/*"]
    return [
        _allow(["ec2:DescribeInstances", "ec2:DescribeInstanceTypes"], ["*"], {"aws:RequestedRegion": region}),
        _allow(["ec2:RunInstances"], instances, {f"aws:RequestTag/{TAG_RAY_CLUSTER_NAME}": name}),
        _allow(["ec2:RunInstances"], [*groups, *(f"{ec2}:{part}/*" for part in _LAUNCH_PARTS)]),
        _allow(["ec2:CreateTags"], instances, {"ec2:CreateAction": "RunInstances"}),
        _allow(
            ["ec2:CreateTags", "ec2:StartInstances", "ec2:StopInstances", "ec2:TerminateInstances"],
            instances,
            {f"aws:ResourceTag/{TAG_RAY_CLUSTER_NAME}": name},
        ),
        # The public parameter that names the current machine image.
        _allow(["ssm:GetParameters"], [f"arn:{partition}:ssm:{region}::parameter/aws/service/*"]),
        # An account's first spot instance needs this.
        _allow(["iam:CreateServiceLinkedRole"], ["*"], {"iam:AWSServiceName": "spot.amazonaws.com"}),
        _allow(["s3:ListBucket"], [bucket], {"s3:prefix": f"{name}/"}),
        _allow(["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"], [f"{bucket}/{name}/*"]),
    ]


def _allow(actions: list[str], resources: list[str], where: dict[str, str] | None = None) -> dict[str, Any]:
    condition = {"Condition": {"StringEquals": where}} if where else {}
    return {"Effect": "Allow", "Action": actions, "Resource": resources, **condition}


def _document(statements: list[dict[str, Any]]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements})
