"""The head's IAM role. Workers have none.

The head may start and end this cluster's workers as their node_config says, and use its bucket's folder.
"""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from botocore.exceptions import ClientError
from ray.autoscaler.tags import TAG_RAY_CLUSTER_NAME

# EC2 refuses a profile that it has not yet heard of, and offers nothing to wait on.
PROPAGATION_SECONDS = 15

Config = dict[str, Any]
Statement = dict[str, Any]

_LAUNCH_PARTS = ("subnet", "key-pair", "volume", "network-interface", "spot-instances-request", "image", "snapshot")
# The further kinds of resource that a launch uses if its node_config has the key.
_PARTS_BY_KEY = {
    "LaunchTemplate": ("launch-template",),
    "Placement": ("placement-group", "dedicated-host"),
    "CapacityReservationSpecification": ("capacity-reservation",),
}
_TAGGED_PARTS = ("instance", "volume", "network-interface", "spot-instances-request")
_DISK_KEY_ACTIONS = (
    "CreateGrant",
    "Decrypt",
    "DescribeKey",
    "GenerateDataKeyWithoutPlaintext",
    "ReEncryptFrom",
    "ReEncryptTo",
)
_FROM_SSM = "resolve:ssm:"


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


def _document(statements: list[dict[str, Any]]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def head_policy(config: Config, session: Any, *, partition: str) -> list[Statement]:
    name, region, bucket_name = config["cluster_name"], config["provider"]["region"], config["provider"]["bucket"]
    ec2, bucket = f"arn:{partition}:ec2:{region}:*", f"arn:{partition}:s3:::{bucket_name}"
    nodes = [each["node_config"] for each in config["available_node_types"].values()]
    workers = [each["node_config"] for each in config["available_node_types"].values() if each["max_workers"]]
    groups = sorted({f"{ec2}:security-group/{group}" for node in nodes for group in node["SecurityGroupIds"]})
    parts = {*_LAUNCH_PARTS, *(part for node in workers for key in node for part in _PARTS_BY_KEY.get(key, ()))}
    instances = [f"{ec2}:instance/*"]
    statements = [
        _allow(["ec2:DescribeInstances", "ec2:DescribeInstanceTypes"], ["*"], {"aws:RequestedRegion": region}),
        _allow(["ec2:RunInstances"], instances, {f"aws:RequestTag/{TAG_RAY_CLUSTER_NAME}": name}),
        _allow(["ec2:RunInstances"], [*groups, *(f"{ec2}:{part}/*" for part in sorted(parts))]),
        _allow(["ec2:CreateTags"], [f"{ec2}:{part}/*" for part in _TAGGED_PARTS], {"ec2:CreateAction": "RunInstances"}),
        _allow(
            ["ec2:CreateTags", "ec2:StartInstances", "ec2:StopInstances", "ec2:TerminateInstances"],
            instances,
            {f"aws:ResourceTag/{TAG_RAY_CLUSTER_NAME}": name},
        ),
        _allow(["ssm:GetParameters"], _image_parameters(workers, f"arn:{partition}:ssm:{region}")),
        # An account's first spot instance needs this.
        _allow(["iam:CreateServiceLinkedRole"], ["*"], {"iam:AWSServiceName": "spot.amazonaws.com"}),
        _allow(["iam:PassRole"], _roles(workers, session.client("iam")), {"iam:PassedToService": "ec2.amazonaws.com"}),
        _allow(
            [f"kms:{action}" for action in _DISK_KEY_ACTIONS],
            _customer_keys(_disk_keys(workers, session.client("ec2")), session),
            {"kms:ViaService": f"ec2.{region}.amazonaws.com"},
        ),
        _allow(["s3:ListBucket"], [bucket], {"s3:prefix": f"{name}/"}),
        _allow(["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"], [f"{bucket}/{name}/*"]),
        _allow(
            ["kms:Decrypt", "kms:GenerateDataKey"],
            _customer_keys(_bucket_keys(bucket_name, session.client("s3")), session),
        ),
    ]
    return [statement for statement in statements if statement["Resource"]]


def _image_parameters(workers: list[Config], ssm: str) -> list[str]:
    """The parameters that name a machine image: AWS's public ones, and any of the company's."""
    images = [str(node.get("ImageId")) for node in workers]
    arns = {f"{ssm}::parameter/aws/service/*"}
    names = [image.removeprefix(_FROM_SSM) for image in images if image.startswith(_FROM_SSM)]
    for name in names:
        if name.startswith("arn:"):
            arns.add(":".join(name.split(":")[:6]))
        elif not name.startswith("/aws/service/"):
            # After a colon comes a version.
            arns.add(f"{ssm}:*:parameter/{name.partition(':')[0].lstrip('/')}")
    return sorted(arns)


def _roles(workers: list[Config], iam: Any) -> list[str]:
    """Those that the file gives its workers."""
    profiles = [node["IamInstanceProfile"] for node in workers if "IamInstanceProfile" in node]
    names = {profile.get("Name") or profile["Arn"].rpartition("/")[2] for profile in profiles}
    described = [iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"] for name in names]
    return sorted(role["Arn"] for profile in described for role in profile["Roles"])


def _disk_keys(workers: list[Config], ec2: Any) -> Iterator[str]:
    for node in workers:
        disks = [mapping.get("Ebs", {}) for mapping in node.get("BlockDeviceMappings", ())]
        yield from (disk["KmsKeyId"] for disk in disks if "KmsKeyId" in disk)
    # A user who may not look this up learns of a missing key from the first worker that fails.
    # Emulators of EC2 lack the call.
    with suppress(ClientError, NotImplementedError):
        yield ec2.get_ebs_default_kms_key_id()["KmsKeyId"]


def _bucket_keys(bucket: str, s3: Any) -> Iterator[str]:
    # A user who may not look this up learns of a missing key from the head's first save, within `ray up`.
    with suppress(ClientError):
        for rule in s3.get_bucket_encryption(Bucket=bucket)["ServerSideEncryptionConfiguration"]["Rules"]:
            if key := rule.get("ApplyServerSideEncryptionByDefault", {}).get("KMSMasterKeyID"):
                yield key


def _customer_keys(keys: Iterator[str], session: Any) -> list[str]:
    """As ARNs, since a policy cannot name a key by its alias. AWS's own keys need no permission."""
    arns = set()
    for key in keys:
        if ":key/" in key:
            arns.add(key)
        elif "alias/aws/" not in key:
            arns.add(session.client("kms").describe_key(KeyId=key)["KeyMetadata"]["Arn"])
    return sorted(arns)


def _allow(actions: list[str], resources: list[str], where: dict[str, str] | None = None) -> Statement:
    condition = {"Condition": {"StringEquals": where}} if where else {}
    return {"Effect": "Allow", "Action": actions, "Resource": resources, **condition}
