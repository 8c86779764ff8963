"""What the platform adds to Ray's node providers. It runs on the laptop, inside `ray up` and `ray down`."""

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import click
from ray.autoscaler import tags as ray_tags
from ray.autoscaler.node_provider import NodeProvider

from speaker_platform.cluster import ray_commands, ssh, started
from speaker_platform.cluster.cluster_file import file_problems, token_mount, token_problems, unfilled_places
from speaker_platform.cluster.layout import NODE_SCRIPT
from speaker_platform.errors import PlatformError

Config = dict[str, Any]
# Set to 1, it lets `ray down` end a cloud's head that cannot be saved.
DISCARD_UNSAVED = "PLATFORM_DISCARD_UNSAVED"
# A provider is given only its own section, so what it needs of the others is copied there under this key.
_LAPTOP = "laptop"
_STILL_BILLED = "The head is still running and costs money: run `ray up` again, or end it with `ray down`."


class Launching(NodeProvider):
    """A mixin for a Ray node provider: checks before `ray up`, and saving the head before `ray down`.

    List it before Ray's own provider among a class's bases. A subclass supplies the three class methods below.
    """

    ray_type: ClassVar[str]
    is_cloud: ClassVar[bool]
    # How long a head may take to answer SSH, and what to check if it never does.
    boot_seconds: ClassVar[float]
    ssh_advice: ClassVar[str]

    @classmethod
    def problems(cls, config: Config) -> list[str]:
        """The mistakes in the file that only this kind of cluster can have."""
        raise NotImplementedError

    @classmethod
    def completed(cls, config: Config) -> Config:
        """The checked file with its defaults, once all that it refers to exists."""
        raise NotImplementedError

    @classmethod
    def located(cls, config: Config) -> Config:
        """The file with just enough added to reach a cluster that is up. It creates nothing."""
        raise NotImplementedError

    @classmethod
    def bootstrap_config(cls, config: Config) -> Config:
        """Only `ray up` checks the file. A mistake in it must never keep `ray down` from ending the machines."""
        # They are off on the machines whatever the answer, so Ray need not ask.
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        starts_nothing = ray_commands.starts_nothing()
        with _without_traceback():
            if starts_nothing:
                config = cls.located(_as_started(config))
            else:
                refuse(file_problems(config) + token_problems(config))
                refuse(cls.problems(config))
                config = cls.completed(config)
                config["file_mounts"] |= token_mount(config)
        mounts = list(config["file_mounts"].values())
        config["provider"][_LAPTOP] = {"auth": dict(config["auth"]), "mounts": mounts, "unchecked": starts_nothing}
        ray_commands.forget_cached_file_at_exit(config["provider"])
        return config

    def __init__(self, provider_config: Config, cluster_name: str) -> None:
        ray_commands.forget_cached_file(provider_config)
        super().__init__(provider_config, cluster_name)

    def create_node(self, node_config: Config, tags: dict[str, str], count: int) -> Any:
        self._require_ready_laptop()
        started.remember_provider(self.cluster_name, self.provider_config)
        return super().create_node(node_config, tags, count)

    def prepare_for_head_node(self, config: Config) -> Config:
        """Comes between the head's start and its set-up. The head's autoscaler uses Ray's own provider."""
        self._require_ready_laptop()
        started.remember_provider(self.cluster_name, self.provider_config)
        for head in self.non_terminated_nodes({ray_tags.TAG_RAY_NODE_KIND: ray_tags.NODE_KIND_HEAD}):
            with _without_traceback():
                self._wait_for_ssh(head)
        provider = {key: value for key, value in config["provider"].items() if key not in (_LAPTOP, "module")}
        return {**config, "provider": {**provider, "type": self.ray_type}}

    def set_node_tags(self, node_id: str, tags: dict[str, str]) -> None:
        super().set_node_tags(node_id, tags)
        if not self._is_head(node_id):
            return
        status = tags.get(ray_tags.TAG_RAY_NODE_STATUS)
        if status == ray_tags.STATUS_UP_TO_DATE:
            with _without_traceback():
                ssh.introduced(self._cluster(node_id)).remember()
        elif status == ray_tags.STATUS_UPDATE_FAILED and self.is_cloud:
            click.echo(_STILL_BILLED, err=True)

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
        if other := started.latest():
            click.echo(f"Note that {other} is still up.", err=True)

    def _require_ready_laptop(self) -> None:
        laptop = self.provider_config[_LAPTOP]
        problems = [f"{tool} is not installed here" for tool in ("ssh", "rsync") if not shutil.which(tool)]
        if absent := [path for path in laptop["mounts"] if not Path(path).expanduser().exists()]:
            problems.append(f"file_mounts: cannot find {', '.join(absent)}; run `ray up` in the root of the checkout")
        if laptop.get("unchecked"):
            problems.append("this command has not checked the cluster file; run `ray up`")
        with _without_traceback():
            refuse(problems)

    def _wait_for_ssh(self, head: str) -> None:
        """Ray would try for a quarter of an hour, and then not say why it failed."""
        deadline = time.monotonic() + self.boot_seconds
        click.echo("Waiting for the head to answer SSH.", err=True)
        while True:
            try:
                ssh.introduced(self._cluster(head))
                return
            except ssh.Unreachable as error:
                if time.monotonic() >= deadline:
                    lines = [f"the head does not answer SSH: {error.cause}.", self.ssh_advice]
                    if self.is_cloud:
                        lines.append(_STILL_BILLED)
                    raise PlatformError("\n".join(lines)) from None
            time.sleep(5)

    def _close_head(self, head: str) -> None:
        """Stops Ray and MLflow, and saves. A cloud's head that cannot save stays up, since it has the only copy."""
        cluster, noted = self._cluster(head), started.named(self.cluster_name)
        is_set_up = self.node_tags(head).get(ray_tags.TAG_RAY_NODE_STATUS) == ray_tags.STATUS_UP_TO_DATE
        # Our note also knows a head whose last update failed, or that Ray forgot when the laptop restarted.
        is_noted = noted is not None and noted.host == cluster.host
        if not is_noted and not (is_set_up and self.is_running(head)):
            return
        try:
            ssh.run(cluster, ["bash", NODE_SCRIPT, "stop"])
        except PlatformError as error:
            reason = str(error)
            if isinstance(error, ssh.Unreachable):
                reason = f"the head of {cluster} does not answer SSH: {error.cause}. {self.ssh_advice}"
            if self.is_cloud and self._still_runs(head) and os.environ.get(DISCARD_UNSAVED) != "1":
                raise click.ClickException(
                    f"{reason}\nThe cluster stays up, and costs money, so that no search is lost. To end it and give "
                    f"up what it has not saved, run `ray down` again with {DISCARD_UNSAVED}=1."
                ) from None
            click.echo(f"The head is not closed in order, because {reason}", err=True)
        cluster.forget()

    def _still_runs(self, node_id: str) -> bool:
        # Asks the cloud afresh, where `is_running` would answer from memory.
        return node_id in self.non_terminated_nodes({})

    def _is_head(self, node_id: str) -> bool:
        return self.node_tags(node_id).get(ray_tags.TAG_RAY_NODE_KIND) == ray_tags.NODE_KIND_HEAD

    def _cluster(self, head: str) -> started.Cluster:
        auth = self.provider_config[_LAPTOP]["auth"]
        key = auth.get("ssh_private_key")
        host = self.internal_ip(head) if self.provider_config.get("use_internal_ips") else self.external_ip(head)
        return started.Cluster(
            name=self.cluster_name,
            is_cloud=self.is_cloud,
            user=auth["ssh_user"],
            # A cloud's machine has no address in its first seconds.
            host=host or "",
            key=str(Path(key).expanduser().resolve()) if key else None,
            proxy_command=auth.get("ssh_proxy_command"),
        )


def _as_started(config: Config) -> Config:
    """A file that has been put back as it came no longer says where the cluster is, but `ray up` noted that."""
    provider = started.remembered_provider(config["cluster_name"])
    if provider and provider["module"] == config["provider"]["module"] and unfilled_places(config):
        return {**config, "provider": provider, "auth": provider[_LAPTOP]["auth"]}
    return config


def refuse(problems: Sequence[str]) -> None:
    if problems:
        raise PlatformError("\n  ".join(["no machine was started, because the cluster is not ready:", *problems]))


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except PlatformError as error:
        raise click.ClickException(str(error)) from None
