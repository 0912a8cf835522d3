"""What every command that talks to a cluster shares: kubectl's options, its choice of namespace, and a client."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Hashable
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import click
import yaml
from kubernetes import config

from gameyard.kube import credentials
from gameyard.kube.client import ApiError, Kube

POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def cluster_options(command: F) -> F:
    """Adds the parameters `namespace`, `context` and `kubeconfig`."""
    for option in (
        click.option("--kubeconfig", metavar="FILE", help="Instead of $KUBECONFIG or ~/.kube/config."),
        click.option("--context", metavar="NAME", help="Instead of the kubeconfig's current context."),
        click.option("-n", "--namespace", metavar="NAME", help="Instead of the context's namespace."),
    ):
        command = option(command)
    return command


class Cluster(NamedTuple):
    kubeconfig: str | None
    context: str | None

    def default_namespace(self) -> str:
        kubeconfig = self.kubeconfig or os.environ.get("KUBECONFIG")
        if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ and POD_NAMESPACE.exists():
            return POD_NAMESPACE.read_text().strip()
        try:
            contexts, current = config.list_kube_config_contexts(kubeconfig)
        except config.ConfigException:
            # `run` says what is wrong with the configuration.
            return "default"
        chosen = next((each for each in contexts if each["name"] == self.context), current)
        return str(chosen["context"].get("namespace") or "default")

    def run(self, work: Callable[[Kube], Awaitable[T]]) -> T:
        """A refusal by the API ends the command with its message and status 1."""
        found = credentials.discover(self.kubeconfig, self.context)

        async def with_client() -> T:
            async with Kube(found) as kube:
                return await work(kube)

        try:
            return asyncio.run(with_client())
        except ApiError as error:
            raise click.ClickException(error.message) from None


class _Loader(yaml.SafeLoader):
    """Reads YAML as kubectl does: a date is text, and a key given twice is a mistake."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_manifests(file: IO[bytes], limit: int) -> list[object]:
    """The documents in a YAML or JSON file, without the empty ones."""
    content = file.read(limit + 1)
    if len(content) > limit:
        raise click.ClickException(f"{file.name} is larger than {limit} bytes")
    try:
        try:
            # JSON is nearly YAML, but not when it is indented with tabs.
            return [json.loads(content)]
        except ValueError:
            return [document for document in yaml.load_all(content, _Loader) if document is not None]
    except RecursionError:
        raise click.ClickException(f"{file.name} is nested too deeply") from None
    except yaml.reader.ReaderError as error:
        raise click.ClickException(f"{file.name} is not UTF-8 or UTF-16 text, at position {error.position}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise click.ClickException(f"{file.name} is neither YAML nor JSON: {error}") from None


def print_document(document: object, output: str) -> None:
    """For `-o json` and `-o yaml`."""
    click.echo(
        json.dumps(document, indent=4)
        if output == "json"
        else yaml.safe_dump(document, allow_unicode=True).rstrip("\n")
    )
