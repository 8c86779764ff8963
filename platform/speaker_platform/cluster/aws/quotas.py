"""An account's limits on vCPUs. A new account often has none for GPU instances, and few for the others."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

Config = dict[str, Any]


@dataclass(frozen=True)
class _Quota:
    code: str
    name: str


@dataclass(frozen=True)
class _Need:
    """What one node type asks of a quota."""

    instance_type: str
    vcpus: int
    least: int
    most: int
    is_head: bool


# The letters that start an instance type, what AWS calls them, and the codes of their quotas on demand and for spot.
_FAMILIES = (
    (r"(g|gr|vt)\d", "G and VT", "L-DB2E81BA", "L-3819A6DF"),
    (r"p\d", "P", "L-417A185B", "L-7212CCBC"),
    (r"([acdhimrtz]|im|is)\d", "standard", "L-1216C47A", "L-34B43A08"),
)


def quota_problems(config: Config, session: Any, warn: Callable[[str], None]) -> Iterator[str]:
    """A quota too small for the head or for one worker is a problem. One that only limits their number is a warning."""
    region = config["provider"]["region"]
    for quota, needs in _needs(config, session.client("ec2")).items():
        try:
            allowed = _allowed(session.client("service-quotas"), quota)
        except (BotoCoreError, ClientError) as error:
            warn(f"The quota for {quota.name} ({quota.code}) cannot be read, so it is not checked: {error}")
            continue
        always = sum(need.vcpus * need.least for need in needs)
        one_more = min((need.vcpus for need in needs if not need.is_head), default=0)
        least = always if any(need.least and not need.is_head for need in needs) else always + one_more
        most = sum(need.vcpus * need.most for need in needs)
        types = " and ".join(dict.fromkeys(need.instance_type for need in needs))
        fact = f"the account may run {allowed} vCPUs of {quota.name} in {region}"
        request = (
            f"aws service-quotas request-service-quota-increase --region {region} --service-code ec2 "
            f"--quota-code {quota.code} --desired-value {most}"
        )
        if allowed < least:
            other_way = "choose a smaller head" if allowed < always else "set max_workers: 0 to use the head's CPUs"
            remedy = f"Either {other_way}, or ask for more:\n    {request}"
            yield f"quota: {fact}, and the cluster needs {least} for {types}. {remedy}"
        elif allowed < most:
            warn(f"Not every worker can start: {fact}, and all the {types} would take {most}. For more:\n  {request}")


def _needs(config: Config, ec2: Any) -> dict[_Quota, list[_Need]]:
    needs = defaultdict(list)
    for name, node_type in config["available_node_types"].items():
        node, is_head = node_type["node_config"], name == config["head_node_type"]
        heads = 1 if is_head else 0
        most = heads + min(node_type["max_workers"], config["max_workers"])
        if most and (quota := _quota_of(node)):
            (described,) = ec2.describe_instance_types(InstanceTypes=[node["InstanceType"]])["InstanceTypes"]
            vcpus, least = described["VCpuInfo"]["DefaultVCpus"], heads + node_type.get("min_workers", 0)
            needs[quota].append(_Need(node["InstanceType"], vcpus, least, most, is_head))
    return needs


def _quota_of(node: Config) -> _Quota | None:
    for pattern, family, on_demand, spot in _FAMILIES:
        if re.match(pattern, node["InstanceType"]):
            if node.get("InstanceMarketOptions", {}).get("MarketType") == "spot":
                return _Quota(spot, f"{family} spot instances")
            return _Quota(on_demand, f"{family} instances")
    return None


def _allowed(quotas: Any, quota: _Quota) -> int:
    which = {"ServiceCode": "ec2", "QuotaCode": quota.code}
    try:
        return int(quotas.get_service_quota(**which)["Quota"]["Value"])
    except quotas.exceptions.NoSuchResourceException:
        # The account has no value of its own.
        return int(quotas.get_aws_default_service_quota(**which)["Quota"]["Value"])
