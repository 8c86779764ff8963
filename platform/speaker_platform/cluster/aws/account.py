"""What in an AWS account would keep a cluster from working, found before a machine is started."""

import ipaddress
from collections.abc import Iterator
from typing import Any

from botocore.exceptions import ClientError, ParamValidationError
from botocore.validate import validate_parameters

Config = dict[str, Any]
# Addresses that a laptop has behind a router, and that AWS therefore never sees.
_BEHIND_A_ROUTER = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8")
# How the codes start of the errors that trying again, or in another zone, would not mend.
_LASTING_ERRORS = ("Invalid", "UnauthorizedOperation", "OptInRequired")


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
