"""Ray opens SSH to everyone in the group that it makes, and its settings can only add to that."""

from typing import Any

_SSH = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22}


def limit_ssh(group: Any, network: str) -> None:
    rules = [rule for rule in group.ip_permissions if _SSH.items() <= rule.items()]
    allowed = {each["CidrIp"] for rule in rules for each in rule["IpRanges"]}
    for other in allowed - {network}:
        group.revoke_ingress(IpPermissions=[{**_SSH, "IpRanges": [{"CidrIp": other}]}])
    if network not in allowed:
        group.authorize_ingress(IpPermissions=[{**_SSH, "IpRanges": [{"CidrIp": network}]}])
