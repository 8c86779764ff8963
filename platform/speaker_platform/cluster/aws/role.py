"""The head's role: policy.py says what it may do. Workers have no role."""

import json
import time
from contextlib import suppress
from typing import Any

# EC2 refuses a profile that it has not yet heard of, and offers nothing to wait on.
PROPAGATION_SECONDS = 15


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
