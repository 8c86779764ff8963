"""cluster.yaml through Ray's own schema, bootstrap and launcher, with moto as AWS."""

import json

import boto3
import click
import pytest
from moto import mock_aws
from ray.autoscaler._private import providers
from ray.autoscaler._private.aws import utils
from ray.autoscaler._private.commands import _bootstrap_config
from ray.autoscaler._private.util import prepare_config, validate_config

from speaker_platform.cluster import ssh, started
from speaker_platform.cluster.aws import role
from speaker_platform.cluster.launched import head_environment
from speaker_platform.errors import PlatformError

REGION, MY_ADDRESS = "us-west-2", "203.0.113.7/32"
BUCKET = f"speaker-platform-123456789012-{REGION}"


@pytest.fixture
def aws(laptop, monkeypatch):
    monkeypatch.setattr(role, "PROPAGATION_SECONDS", 0)
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    for cache in (utils.resource_cache, utils.client_cache):
        cache.cache_clear()
    providers._clear_provider_cache()
    with mock_aws():
        yield boto3.Session(region_name=REGION)


@pytest.fixture
def filled(cluster_file):
    config = cluster_file("cluster.yaml")
    config["provider"]["ssh_from"] = MY_ADDRESS
    return config


def bootstrap(config):
    return _bootstrap_config(config, no_config_cache=True)


def node(config, kind):
    return config["available_node_types"][kind]["node_config"]


def open_to(aws, config):
    (group,) = {*node(config, "head")["SecurityGroupIds"], *node(config, "gpu")["SecurityGroupIds"]}
    rules = aws.resource("ec2").SecurityGroup(group).ip_permissions
    return [(rule["FromPort"], each["CidrIp"]) for rule in rules for each in rule["IpRanges"]]


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster-ssh.yaml"])
def test_the_files_pass_rays_schema(cluster_file, name):
    config = prepare_config(cluster_file(name))
    validate_config(config)
    assert config["auth_mode"] == "token"


def test_the_bootstrap_makes_a_narrow_group_a_narrow_role_and_a_private_bucket(aws, filled):
    config = bootstrap(filled)
    assert open_to(aws, config) == [(22, MY_ADDRESS)]
    assert all(aws.client("s3").get_public_access_block(Bucket=BUCKET)["PublicAccessBlockConfiguration"].values())

    iam = aws.client("iam")
    (name,) = [each["RoleName"] for each in iam.list_roles()["Roles"]]
    assert node(config, "head")["IamInstanceProfile"]["Arn"].endswith(name)
    assert "IamInstanceProfile" not in node(config, "gpu")
    assert not iam.list_attached_role_policies(RoleName=name)["AttachedPolicies"]
    for statement in iam.get_role_policy(RoleName=name, PolicyName="head")["PolicyDocument"]["Statement"]:
        assert "*" not in "".join(statement["Action"])
        if statement["Resource"] == ["*"] or "ec2:TerminateInstances" in statement["Action"]:
            assert statement["Condition"]
        if "s3:GetObject" in statement["Action"]:
            assert statement["Resource"] == [f"arn:aws:s3:::{BUCKET}/speakers/*"]

    assert config["available_node_types"]["gpu"]["min_workers"] == 0
    assert head_environment(config)["PLATFORM_CLUSTER_GPUS"] == "4"

    filled["provider"]["ssh_from"] = "198.51.100.9"
    assert open_to(aws, bootstrap(filled)) == [(22, "198.51.100.9/32")]


def test_a_head_is_remembered_and_is_not_ended_before_it_has_saved(aws, filled, monkeypatch):
    node(filled, "gpu")["InstanceMarketOptions"] = {"MarketType": "spot"}
    config = bootstrap(filled)
    on_head = providers._get_node_provider(config["provider"], "speakers").prepare_for_head_node(config)
    # Ray drops this field itself before it sends the file to the head.
    del on_head["head_node"]
    validate_config(on_head)
    assert "laptop" not in on_head["provider"] and ".ssh" not in json.dumps(on_head["provider"])
    providers._get_node_provider(on_head["provider"], "speakers").create_node(
        node(config, "gpu"), {"ray-node-type": "worker"}, 1
    )
    provider = providers._get_node_provider(config["provider"], "speakers")
    (head,) = provider.create_node(node(config, "head"), {"ray-node-type": "head"}, 1)
    machines = provider.non_terminated_nodes({})
    assert len(machines) == 2

    # moto's machines have addresses, but nothing may be sent to them.
    sent = []
    monkeypatch.setattr(ssh, "run", lambda cluster, words: sent.append(words[-1]) or "/home/ubuntu\n")
    provider.set_node_tags(head, {"ray-node-status": "up-to-date"})
    cluster = started.latest()
    assert (cluster.user, cluster.host, cluster.is_cloud) == ("ubuntu", provider.external_ip(head), True)

    def fail(cluster, words):
        raise PlatformError("cannot save")

    with monkeypatch.context() as patch, pytest.raises(click.ClickException, match="stays up"):
        patch.setattr(ssh, "run", fail)
        provider.terminate_nodes(machines)
    assert provider.non_terminated_nodes({}) == machines

    provider.terminate_nodes(machines)
    assert sent == ["pwd", "stop"]
    assert provider.non_terminated_nodes({}) == [] and started.latest() is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["provider"].update(ssh_from="FILL_IN"), "provider.ssh_from: replace FILL_IN"),
        (lambda c: c["provider"].update(ssh_from="0.0.0.0/0"), "the whole internet"),
        (lambda c: c["provider"].update(ssh_from="home"), "expected an address"),
        (lambda c: c.update(auth_mode="disabled"), "auth_mode: must be token"),
        (lambda c: node(c, "gpu").update(InstanceType="g5.huge"), "gpu.node_config.InstanceType: us-west-2 has no"),
        (lambda c: node(c, "gpu").update(InstanceMarket={}), 'gpu.node_config: Unknown parameter.*"InstanceMarket"'),
    ],
)
def test_the_check_names_the_mistake_before_anything_is_made(aws, filled, change, message):
    from speaker_platform.cluster.aws.provider import Provider

    change(filled)
    with pytest.raises(click.ClickException, match=message):
        Provider.bootstrap_config(prepare_config(filled))
    assert not aws.client("s3").list_buckets()["Buckets"]
    assert not aws.client("iam").list_roles()["Roles"]
