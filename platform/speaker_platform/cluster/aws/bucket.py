"""The bucket in which a cluster's searches and models outlast it."""

from typing import Any

from botocore.exceptions import ClientError

from speaker_platform.errors import PlatformError

_BLOCKS = ("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets")


def ensure_bucket(s3: Any, name: str, account: str) -> None:
    try:
        # The default name can be guessed, so a stranger could have made a bucket of that name.
        s3.head_bucket(Bucket=name, ExpectedBucketOwner=account)
        return
    except ClientError as error:
        if error.response["Error"]["Code"] != "404":
            raise PlatformError(
                f"provider.bucket: {name} is not a usable bucket of account {account}: {error}"
            ) from error
    region = s3.meta.region_name
    # S3 refuses to be told its first region.
    where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
    s3.create_bucket(Bucket=name, **where)
    s3.put_public_access_block(Bucket=name, PublicAccessBlockConfiguration=dict.fromkeys(_BLOCKS, True))
