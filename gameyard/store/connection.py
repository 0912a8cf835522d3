"""Connects to Redis, and runs the Lua files beside this one."""

from collections.abc import Callable
from importlib import resources
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from gameyard.settings import Settings

TIMEOUT_SECONDS = 2.0
EPOCH = "gameyard:epoch"

# A promoted replica may lack our latest writes or hold work that is done, so its copy is thrown away.
_FORGET_ANOTHER_PROCESS = f"""
local epoch = redis.call('GET', '{EPOCH}')
if epoch and not string.find(epoch, string.match(redis.call('INFO', 'server'), 'run_id:(%x+)'), 1, true) then
  for _, key in ipairs(redis.call('KEYS', 'gameyard:*')) do redis.call('UNLINK', key) end
end
"""


def urls(settings: Settings) -> str:
    """`redis_url`, with the password in each address."""

    def with_password(url: str) -> str:
        parts = urlsplit(url)
        if parts.password or not settings.redis_password:
            return url
        login = f"{parts.username or ''}:{quote(settings.redis_password, safe='')}"
        return parts._replace(netloc=f"{login}@{parts.netloc.rpartition('@')[2]}").geturl()

    return ";".join(with_password(url) for url in settings.redis_url.split(";"))


def sentinel_options(settings: Settings) -> dict[str, Any]:
    password = urlsplit(urls(settings).partition(";")[0]).password
    return {
        "password": unquote(password) if password else None,
        "socket_timeout": 0.5,
        "socket_connect_timeout": 0.5,
        "retry": Retry(NoBackoff(), 0),
    }


def _greet(connection: Any) -> None:
    connection.on_connect()
    connection.send_command("EVAL", _FORGET_ANOTHER_PROCESS, 0)
    connection.read_response()


def connect(settings: Settings) -> redis.Redis:
    """Connects on first use, and never retries: a repeated script could take a lock or a request twice."""
    options: dict[str, Any] = {
        "protocol": 2,
        "socket_timeout": TIMEOUT_SECONDS,
        "socket_connect_timeout": TIMEOUT_SECONDS,
        "socket_keepalive": True,
        "retry": Retry(NoBackoff(), 0),
        "redis_connect_func": _greet,
    }
    if not settings.redis_url.startswith("sentinel://"):
        return redis.Redis.from_url(urls(settings), **options)
    addresses = [urlsplit(url) for url in settings.redis_url.split(";")]
    own = sentinel_options(settings)
    sentinel: Any = redis.Sentinel
    master: redis.Redis = sentinel([(a.hostname, a.port or 26379) for a in addresses], sentinel_kwargs=own).master_for(
        settings.redis_master, password=own["password"], db=int(addresses[0].path.strip("/") or 0), **options
    )
    return master


def scripts(client: redis.Redis, *files: str, prelude: str = "") -> Callable[..., Any]:
    """The files fill a table `api`. The result calls one of its functions by name, with string arguments."""
    source = "\n".join(resources.files(__package__).joinpath(file).read_text() for file in ("shared.lua", *files))
    script = client.register_script(f"{prelude}\n{source}\nreturn api[ARGV[1]]()")
    return lambda *arguments: script(args=arguments)
