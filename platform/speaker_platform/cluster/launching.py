"""What the platform adds to Ray's node providers. It runs on the laptop, inside `ray up` and `ray down`."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import click
from ray.autoscaler.node_provider import NodeProvider
from ray.autoscaler.tags import NODE_KIND_HEAD, STATUS_UP_TO_DATE, TAG_RAY_NODE_KIND, TAG_RAY_NODE_STATUS

from speaker_platform.cluster import ssh, started
from speaker_platform.cluster.checks import file_problems
from speaker_platform.cluster.layout import NODE_SCRIPT
from speaker_platform.errors import PlatformError

Config = dict[str, Any]
# A provider is given only its own section, so what it needs of the others is copied there under this key.
_LAPTOP = "laptop"


class Launching(NodeProvider):
    """Comes before one of Ray's providers among a class's bases."""

    ray_type: ClassVar[str]
    is_cloud: ClassVar[bool]

    @classmethod
    def problems(cls, config: Config) -> list[str]:
        """Those that only this kind of cluster can have."""
        raise NotImplementedError

    @classmethod
    def completed(cls, config: Config) -> Config:
        """The checked file with its defaults, once all that it refers to exists."""
        raise NotImplementedError

    @classmethod
    def bootstrap_config(cls, config: Config) -> Config:
        with _without_traceback():
            _refuse(file_problems(config) or cls.problems(config))
            config = cls.completed(config)
        config["provider"][_LAPTOP] = {"auth": dict(config["auth"]), "mounts": list(config["file_mounts"].values())}
        return config

    def create_node(self, node_config: Config, tags: dict[str, str], count: int) -> Any:
        # Not checked earlier, since `ray down` must work from anywhere.
        mounts = self.provider_config[_LAPTOP]["mounts"]
        problems = [f"{tool} is not installed here" for tool in ("ssh", "rsync") if not shutil.which(tool)]
        if absent := [path for path in mounts if not Path(path).expanduser().exists()]:
            problems.append(f"file_mounts: cannot find {', '.join(absent)}; run `ray up` in the root of the checkout")
        with _without_traceback():
            _refuse(problems)
        return super().create_node(node_config, tags, count)

    def prepare_for_head_node(self, config: Config) -> Config:
        """The head's autoscaler uses Ray's own provider."""
        provider = {key: value for key, value in config["provider"].items() if key not in (_LAPTOP, "module")}
        return {**config, "provider": {**provider, "type": self.ray_type}}

    def set_node_tags(self, node_id: str, tags: dict[str, str]) -> None:
        super().set_node_tags(node_id, tags)
        if tags.get(TAG_RAY_NODE_STATUS) == STATUS_UP_TO_DATE and self._is_head(node_id):
            with _without_traceback():
                ssh.introduced(self._cluster(node_id)).remember()

    def terminate_node(self, node_id: str) -> Any:
        if self._is_head(node_id):
            self._close_head(node_id)
        return super().terminate_node(node_id)

    def terminate_nodes(self, node_ids: list[str]) -> None:
        """The head first: it may refuse, and it would replace the workers."""
        for node_id in sorted(node_ids, key=self._is_head, reverse=True):
            self.terminate_node(node_id)

    def cleanup_cluster_resources(self) -> None:
        """Ends every `ray down`, even one that found the machines gone."""
        if cluster := started.named(self.cluster_name):
            cluster.forget()

    def _close_head(self, head: str) -> None:
        """Stops Ray and MLflow, and saves. A cloud's head that cannot save stays up, since it has the only copy."""
        is_up = self.is_running(head) and self.node_tags(head).get(TAG_RAY_NODE_STATUS) == STATUS_UP_TO_DATE
        # Our note also knows a head whose last update failed, or that Ray forgot when the laptop restarted.
        if (cluster := self._cluster(head) if is_up else started.named(self.cluster_name)) is None:
            return
        try:
            ssh.run(cluster, ["bash", NODE_SCRIPT, "stop"])
        except ssh.Unreachable:
            click.echo(f"The head of {cluster} does not answer, so it is not closed in order.", err=True)
        except PlatformError as error:
            if self.is_cloud:
                raise click.ClickException(f"{error}\nThe cluster stays up, so that no search is lost.") from None
            click.echo(error, err=True)
        cluster.forget()

    def _is_head(self, node_id: str) -> bool:
        return self.node_tags(node_id).get(TAG_RAY_NODE_KIND) == NODE_KIND_HEAD

    def _cluster(self, head: str) -> started.Cluster:
        auth = self.provider_config[_LAPTOP]["auth"]
        key = auth.get("ssh_private_key")
        return started.Cluster(
            name=self.cluster_name,
            is_cloud=self.is_cloud,
            user=auth["ssh_user"],
            host=self.internal_ip(head) if self.provider_config.get("use_internal_ips") else self.external_ip(head),
            key=key and str(Path(key).expanduser().resolve()),
            proxy_command=auth.get("ssh_proxy_command"),
        )


def _refuse(problems: Sequence[str]) -> None:
    if problems:
        raise PlatformError("\n  ".join(["no machine was started, because the cluster is not ready:", *problems]))


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except PlatformError as error:
        raise click.ClickException(str(error)) from None
