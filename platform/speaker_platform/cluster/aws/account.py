"""What in an AWS account would keep a cluster from working, found before a machine is started.

That is a launch that EC2 would refuse, too small a quota of vCPUs, or somebody else's cluster of the same name. A
running cluster belongs to whoever holds the private key that its head was started with.
"""

import ipaddress
import re
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError
from botocore.validate import validate_parameters
from ray.autoscaler.tags import NODE_KIND_HEAD, TAG_RAY_CLUSTER_NAME, TAG_RAY_NODE_KIND

from speaker_platform.errors import PlatformError

Config = dict[str, Any]
# Addresses that a laptop has behind a router, and that AWS therefore never sees.
_BEHIND_A_ROUTER = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8")
# How the codes start of the errors that trying again, or in another zone, would not mend.
_LASTING_ERRORS = ("Invalid", "UnauthorizedOperation", "OptInRequired")


# Only so that a colleague can be told whom to ask.
OWNER_TAG = "speaker-platform-started-by"


def ssh_from_problems(config: Config) -> list[str]:
    provider = config["provider"]
    try:
        network = ipaddress.IPv4Network(str(provider.get("ssh_from")))
    except ValueError:
        return [f"provider.ssh_from: expected an address such as 203.0.113.7/32, not {provider.get('ssh_from')}"]
    if network.prefixlen == 0:
        return ["provider.ssh_from: would open SSH to the whole internet; give your own address or network"]
    is_private = any(network.subnet_of(ipaddress.IPv4Network(each)) for each in _BEHIND_A_ROUTER)
    if is_private and not provider.get("use_internal_ips") and not config["auth"].get("ssh_proxy_command"):
        return [f"provider.ssh_from: {network} is private, and AWS sees your public address; give that one"]
    return []


def node_problems(config: Config, ec2: Any) -> Iterator[str]:
    """Ray's schema does not look inside node_config, so a mistake in a worker's would only show on the head."""
    shape = ec2.meta.service_model.operation_model("RunInstances").input_shape
    for name, node_type in config["available_node_types"].items():
        place, node = f"available_node_types.{name}.node_config", node_type["node_config"]
        try:
            validate_parameters(_request(node), shape)
        except ParamValidationError as error:
            yield from (f"{place}: {line.partition(', must be one of')[0]}" for line in str(error).splitlines()[1:])
        if "InstanceType" not in node:
            yield f"{place}.InstanceType: is missing; Ray needs it here even if a launch template has it"
            continue
        wanted = [{"Name": "instance-type", "Values": [str(node["InstanceType"])]}]
        if not ec2.describe_instance_type_offerings(Filters=wanted)["InstanceTypeOfferings"]:
            yield f"{place}.InstanceType: {config['provider']['region']} has no {node['InstanceType']}"


def launch_problems(config: Config, ec2: Any) -> Iterator[str]:
    """Has EC2 rehearse the launch of each kind of worker. The file must be complete, with its subnets and groups."""
    for name, node_type in config["available_node_types"].items():
        if name == config["head_node_type"] or node_type["max_workers"] == 0:
            continue
        node = node_type["node_config"]
        request = _request(node)
        if "NetworkInterfaces" in node:
            del request["SecurityGroupIds"]
        else:
            request["SubnetId"] = node["SubnetIds"][0]
        try:
            ec2.run_instances(**request, DryRun=True)
        except ClientError as error:
            code, message = error.response["Error"]["Code"], error.response["Error"]["Message"]
            if code.startswith(_LASTING_ERRORS):
                yield f"available_node_types.{name}: EC2 would refuse to launch it: {code}: {message[:300]}"


def _request(node: Config) -> Config:
    """SubnetIds is Ray's own key."""
    return {**{key: value for key, value in node.items() if key != "SubnetIds"}, "MinCount": 1, "MaxCount": 1}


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
        has_lasting_worker = any(need.least and not need.is_head for need in needs)
        least = always if has_lasting_worker else always + one_more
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


def running_head(config: Config, ec2: Any) -> Config | None:
    """The cluster's head as DescribeInstances gives it, or None if it has none."""
    filters = {
        f"tag:{TAG_RAY_CLUSTER_NAME}": [config["cluster_name"]],
        f"tag:{TAG_RAY_NODE_KIND}": [NODE_KIND_HEAD],
        "instance-state-name": ["pending", "running"],
    }
    found = ec2.describe_instances(Filters=[{"Name": name, "Values": values} for name, values in filters.items()])
    return next((instance for each in found["Reservations"] for instance in each["Instances"]), None)


def key_of(head: Config, config: Config, ec2: Any) -> str:
    """The file of the head's private key. Without it, the cluster is somebody else's, and that is an error."""
    name = head.get("KeyName")
    path = config["auth"].get("ssh_private_key") or f"~/.ssh/{name}.pem"
    file = Path(path).expanduser()
    if file.is_file() and not is_another_key(file, name, ec2):
        return str(file)
    starter = next((tag["Value"] for tag in head["Tags"] if tag["Key"] == OWNER_TAG), "somebody")
    raise PlatformError(
        f"cluster_name: {starter} started a cluster named {config['cluster_name']} in {config['provider']['region']} "
        f"on {head['LaunchTime']:%Y-%m-%d}, and its key is not in {path} here. Choose another name, or if the cluster "
        "is yours, copy the key from the machine that started it."
    )


def is_another_key(file: Path, name: str | None, ec2: Any) -> bool:
    """Whether EC2's key pair of that name is known not to be the file's. Ray names the files alike in every region."""
    pairs = ec2.describe_key_pairs(Filters=[{"Name": "key-name", "Values": [name or ""]}], IncludePublicKey=True)
    try:
        public = subprocess.run(["ssh-keygen", "-y", "-P", "", "-f", file], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    return any(pair["PublicKey"].split()[1] != public.stdout.split()[1] for pair in pairs["KeyPairs"])
