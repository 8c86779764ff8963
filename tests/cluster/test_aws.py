"""cluster.yaml through Ray's own schema, bootstrap and launcher, with moto as AWS."""

import json
import re
import shutil

import boto3
import click
import pytest
from botocore.client import BaseClient
from botocore.exceptions import ClientError
from moto import mock_aws
from ray.autoscaler._private import providers
from ray.autoscaler._private.aws import utils
from ray.autoscaler._private.commands import _bootstrap_config
from ray.autoscaler._private.util import prepare_config, validate_config

from speaker_platform.cluster import started
from speaker_platform.cluster.aws import role
from speaker_platform.cluster.aws.provider import Provider
from speaker_platform.cluster.layout import head_environment

REGION, MY_ADDRESS = "us-west-2", "203.0.113.7/32"
BUCKET = f"speaker-platform-123456789012-{REGION}"


@pytest.fixture
def quotas():
    """vCPUs by quota code, where they are not plenty. moto knows no quotas of EC2."""
    return {}


@pytest.fixture
def refuse():
    """The error code with which AWS is to answer an operation."""
    return {}


@pytest.fixture
def aws(laptop, monkeypatch, quotas, refuse):
    call_moto = BaseClient._make_api_call

    def call(client, operation, arguments):
        if operation in refuse:
            raise ClientError({"Error": {"Code": refuse[operation], "Message": "Refused."}}, operation)
        if operation == "GetServiceQuota":
            return {"Quota": {"Value": float(quotas.get(arguments["QuotaCode"], 1000))}}
        if operation == "GetEbsDefaultKmsKeyId":
            return {"KmsKeyId": "alias/aws/ebs"}
        if operation == "DescribeInstanceTypes" and not arguments:
            # Ray lists them all, which takes moto seconds.
            arguments = {"InstanceTypes": ["m6i.2xlarge", "g5.xlarge"]}
        return call_moto(client, operation, arguments)

    monkeypatch.setattr(BaseClient, "_make_api_call", call)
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


def machines(aws):
    return list(aws.resource("ec2").instances.filter(Filters=[{"Name": "instance-state-name", "Values": ["running"]}]))


def test_from_ray_up_to_ray_down_no_search_is_lost_and_no_machine_left(
    aws, filled, cluster_file, ray_command, programs, monkeypatch, capfd
):
    node(filled, "gpu")["InstanceMarketOptions"] = {"MarketType": "spot"}
    config = ray_command("up", filled)
    assert "will not" not in "".join(capfd.readouterr())
    (head,), cluster = machines(aws), started.latest()
    assert (cluster.user, cluster.host, cluster.is_cloud) == ("ubuntu", head.public_ip_address, True)

    on_head = providers._get_node_provider(config["provider"], "speakers").prepare_for_head_node(config)
    # Ray drops this field itself before it sends the file to the head.
    del on_head["head_node"]
    validate_config(on_head)
    assert "laptop" not in on_head["provider"] and ".ssh" not in json.dumps(on_head["provider"])
    autoscaler = providers._get_node_provider(on_head["provider"], "speakers")
    autoscaler.create_node(node(config, "gpu"), {"ray-node-type": "worker"}, 1)

    programs.answer("echo cannot save >&2; exit 1")
    with pytest.raises(click.ClickException, match=r"(?s)cannot save.*stays up"):
        ray_command("down", filled)
    programs.time_out()
    with pytest.raises(click.ClickException, match=r"(?s)timed out.*provider\.ssh_from.*stays up"):
        ray_command("down", filled)
    assert len(machines(aws)) == 2

    filled["provider"]["ssh_from"] = "198.51.100.9"
    with pytest.raises(click.ClickException):
        ray_command("down", filled)
    assert open_to(aws, config) == [(22, "198.51.100.9/32")]

    programs.answer("true")
    as_it_came = cluster_file("cluster.yaml")
    as_it_came["provider"]["region"] = "eu-west-1"
    ray_command("down", as_it_came)
    assert programs.calls.rstrip().endswith("node.sh stop")
    assert machines(aws) == [] and started.latest() is None
    # What `ray down` made of the file must not be taken from Ray's cache as checked.
    with pytest.raises(click.ClickException, match="replace FILL_IN"):
        ray_command("up", as_it_came)


def test_a_colleague_can_neither_take_nor_end_a_cluster_of_the_same_name(
    aws, filled, ray_command, programs, laptop, monkeypatch
):
    config = ray_command("up", filled)
    with monkeypatch.context() as colleague:
        for name in ("HOME", "PLATFORM_HOME"):
            colleague.setenv(name, str(laptop / "colleague"))
        filled["provider"]["ssh_from"] = "198.51.100.9"
        for action in ("up", "down"):
            with pytest.raises(click.ClickException, match=r"arn:aws:\S+ started a cluster named speakers"):
                ray_command(action, filled)
    assert len(machines(aws)) == 1 and open_to(aws, config) == [(22, MY_ADDRESS)]

    programs.time_out()
    monkeypatch.setenv("PLATFORM_DISCARD_UNSAVED", "1")
    ray_command("down", filled)
    assert machines(aws) == []


def test_a_head_that_never_answers_is_reported_with_its_cost_and_can_be_ended(
    aws, filled, ray_command, programs, monkeypatch
):
    monkeypatch.setattr(Provider, "boot_seconds", 0)
    programs.time_out()
    with pytest.raises(click.ClickException, match=r"(?s)timed out.*provider\.ssh_from.*costs money"):
        ray_command("up", filled)
    ray_command("down", filled)
    assert machines(aws) == []


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")
def test_a_key_from_another_region_and_an_image_that_is_not_there_are_found_before_a_launch(
    aws, filled, laptop, refuse
):
    aws.client("ec2").create_key_pair(KeyName="speaker-platform-speakers")
    (key := laptop / ".ssh/speaker-platform-speakers.pem").parent.mkdir()
    key.touch(mode=0o600)
    key.write_text(aws.client("ec2", "eu-west-1").create_key_pair(KeyName="speaker-platform-speakers")["KeyMaterial"])
    refuse["RunInstances"] = "InvalidAMIID.NotFound"
    with pytest.raises(
        click.ClickException, match=r"(?s)gpu: EC2 would refuse.*InvalidAMIID.*not the key that EC2 has"
    ):
        bootstrap(filled)


@pytest.mark.parametrize(
    ("code", "vcpus", "market", "message"),
    [
        ("L-DB2E81BA", 0, None, r"(?s)0 vCPUs of G and VT instances.*needs 4 for g5.xlarge.*L-DB2E81BA .*value 16"),
        ("L-3819A6DF", 0, "spot", "0 vCPUs of G and VT spot instances"),
        ("L-1216C47A", 5, None, "needs 8 for m6i.2xlarge. Either choose a smaller head"),
    ],
)
def test_a_quota_that_allows_no_head_or_no_worker_starts_nothing(aws, filled, quotas, code, vcpus, market, message):
    quotas[code] = vcpus
    if market:
        node(filled, "gpu")["InstanceMarketOptions"] = {"MarketType": market}
    assert re.search(message, "\n".join(Provider.problems(prepare_config(filled))))


def test_a_quota_that_is_only_small_unused_or_unreadable_is_no_obstacle(aws, filled, quotas, refuse, capsys):
    quotas |= {"L-DB2E81BA": 8, "L-3819A6DF": 0}
    assert Provider.problems(prepare_config(filled)) == []
    assert "Not every worker can start" in capsys.readouterr().err
    quotas["L-DB2E81BA"] = 0
    assert Provider.problems(prepare_config({**filled, "max_workers": 0})) == []
    refuse["GetServiceQuota"] = "AccessDeniedException"
    assert Provider.problems(prepare_config(filled)) == []
    assert "is not checked" in capsys.readouterr().err


def test_the_role_has_what_a_companys_node_config_and_bucket_need_and_its_group_is_left_alone(aws, filled):
    kms, iam, ec2, s3 = map(aws.client, ("kms", "iam", "ec2", "s3"))
    disk_key, bucket_key = (kms.create_key()["KeyMetadata"]["Arn"] for _ in range(2))
    kms.create_alias(AliasName="alias/disks", TargetKeyId=disk_key)
    s3.create_bucket(Bucket=BUCKET, CreateBucketConfiguration={"LocationConstraint": REGION})
    rule = {"ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": bucket_key}}
    s3.put_bucket_encryption(Bucket=BUCKET, ServerSideEncryptionConfiguration={"Rules": [rule]})
    worker_role = iam.create_role(RoleName="worker", AssumeRolePolicyDocument="{}")["Role"]["Arn"]
    iam.create_instance_profile(InstanceProfileName="worker")
    iam.add_role_to_instance_profile(InstanceProfileName="worker", RoleName="worker")
    group = aws.resource("ec2").create_security_group(GroupName="company", Description="company")
    group.authorize_ingress(IpProtocol="tcp", FromPort=22, ToPort=22, CidrIp="10.0.0.0/8")
    ec2.create_launch_template(LaunchTemplateName="company", LaunchTemplateData={"SecurityGroupIds": [group.id]})
    node(filled, "gpu")["BlockDeviceMappings"][0]["Ebs"]["KmsKeyId"] = "alias/disks"
    node(filled, "gpu").update(
        ImageId="resolve:ssm:/company/image:3",
        IamInstanceProfile={"Name": "worker"},
        LaunchTemplate={"LaunchTemplateName": "company"},
        Placement={"GroupName": "close"},
        TagSpecifications=[{"ResourceType": "volume", "Tags": [{"Key": "team", "Value": "speech"}]}],
    )
    bootstrap(filled)
    policy = iam.get_role_policy(RoleName=f"speaker-platform-speakers-{REGION}", PolicyName="head")["PolicyDocument"]

    def resources(action):
        return [arn for each in policy["Statement"] if action in each["Action"] for arn in each["Resource"]]

    assert resources("iam:PassRole") == [worker_role]
    assert (resources("kms:CreateGrant"), resources("kms:GenerateDataKey")) == ([disk_key], [bucket_key])
    assert f"arn:aws:ssm:{REGION}:*:parameter/company/image" in resources("ssm:GetParameters")
    in_ec2 = f"arn:aws:ec2:{REGION}:*"
    assert f"{in_ec2}:volume/*" in resources("ec2:CreateTags")
    assert {f"{in_ec2}:launch-template/*", f"{in_ec2}:placement-group/*"} <= set(resources("ec2:RunInstances"))
    group.reload()
    assert [each["CidrIp"] for each in group.ip_permissions[0]["IpRanges"]] == ["10.0.0.0/8"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["provider"].update(ssh_from="FILL_IN"), "provider.ssh_from: replace FILL_IN"),
        (lambda c: c["provider"].update(ssh_from="0.0.0.0/0"), "the whole internet"),
        (lambda c: c["provider"].update(ssh_from="home"), "expected an address"),
        (lambda c: c["provider"].update(ssh_from="192.168.1.5"), "AWS sees your public address"),
        (lambda c: c["provider"].update(send_hf_token=True), "there is no token here"),
        (lambda c: c.update(auth_mode="disabled"), "auth_mode: must be token"),
        (lambda c: node(c, "gpu").update(InstanceType="g5.huge"), "gpu.node_config.InstanceType: us-west-2 has no"),
        (lambda c: node(c, "gpu").update(InstanceMarket={}), 'gpu.node_config: Unknown parameter.*"InstanceMarket"'),
    ],
)
def test_the_check_names_the_mistake_before_anything_is_made(aws, filled, change, message):
    change(filled)
    with pytest.raises(click.ClickException, match=message):
        Provider.bootstrap_config(prepare_config(filled))
    assert not aws.client("s3").list_buckets()["Buckets"]
    assert not aws.client("iam").list_roles()["Roles"]
