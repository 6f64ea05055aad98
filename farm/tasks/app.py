"""The Celery app, as the coordinator, the workers and Flower all configure it."""

from contextlib import suppress
from typing import Any
from urllib.parse import quote

from celery import Celery
from celery.backends.redis import RedisBackend
from kombu.transport import redis as broker
from redis import RedisError

from farm.core.redis_client import StickyPool, read_url
from farm.core.redis_failover import following_the_primary

ATTEMPT_TASK = "farm.attempt"
JOIN_TASK = "farm.join"
JOINS_QUEUE = "farm.joins"


class ChordCounter(RedisBackend):  # type: ignore[misc]
    """Counts chords' members and nothing more. Celery's own backend keeps a subscription open for every task sent."""

    def on_task_call(self, *_: Any, **__: Any) -> None:
        pass

    def add_pending_result(self, result: Any, *_: Any, **__: Any) -> Any:
        return result

    def remove_pending_result(self, result: Any) -> Any:
        return result

    def _get_pool(self, **options: Any) -> StickyPool:
        return StickyPool(following_the_primary(super()._get_pool(**options)))

    def on_chord_part_return(self, *arguments: Any, **options: Any) -> None:
        with suppress(RedisError):  # then the body never comes, which changes no outcome
            super().on_chord_part_return(*arguments, **options)


class _Channel(broker.Channel):
    def _get_pool(self, *arguments: Any, **options: Any) -> Any:
        return following_the_primary(super()._get_pool(*arguments, **options))  # type: ignore[no-untyped-call]


class _FarmCelery(Celery):  # type: ignore[misc]
    """CELERY_BROKER_URL outranks the configuration, and in a user's shell it names their own project's broker."""

    broker: str

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(url or self.broker, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(url or self.broker, **options)

    def connection(self, hostname: str | None = None, **options: Any) -> Any:
        return super().connection(hostname or self.broker, **options)


def make_app(redis_url: str, *, task_events: bool = True) -> Celery:
    broker.Transport.Channel = _Channel  # a socket's URL can name no other transport
    options = read_url(redis_url)
    url = _as_celery_spells_it(options)
    tls = {name: value for name, value in options.items() if name.startswith("ssl_")}
    backend = f"{__name__}:ChordCounter+{url.removeprefix('redis+')}"
    app = _FarmCelery("farm", backend=backend, loader="app", fixups=[], set_as_current=False)
    app.broker = url
    app.conf.update(
        broker_url=url,
        broker_use_ssl=tls,  # not in the URL, where Flower would miss it
        redis_backend_use_ssl=tls,
        broker_transport_options={
            # The coordinator is the only source of redelivery. Emulated acks would start long steps a second
            # time, and can crash a busy worker when Redis restarts.
            "ack_emulation": False,
            "priority_steps": [0],
            "health_check_interval": 5,  # a connection that a partition left half open is replaced within 11 s
            "socket_timeout": 10,
            "socket_connect_timeout": 5,
        },
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
        result_backend_transport_options={"retry_policy": {"max_retries": 2}},
        redis_socket_timeout=10,
        redis_socket_connect_timeout=5,
        accept_content=["json"],
        task_serializer="json",
        result_serializer="json",
        task_ignore_result=True,
        # A full worker leaves the next message to the others.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_pool="threads",
        worker_send_task_events=task_events,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_disable_rate_limits=True,
        # Keeps farm apart from another Celery app on the same Redis.
        control_exchange="farm",
        event_exchange="farm.events",
    )
    return app


def _as_celery_spells_it(options: dict[str, Any]) -> str:
    database = options.get("db", 0)
    if "path" in options:
        return f"redis+socket://{quote(options['path'])}?virtual_host={database}"
    user, password = (quote(options.get(name, ""), safe="") for name in ("username", "password"))
    login = f"{user}:{password}@" if user or password else ""
    host = f"[{options['host']}]" if ":" in options["host"] else options["host"]
    return f"{'rediss' if 'ssl_cert_reqs' in options else 'redis'}://{login}{host}:{options['port']}/{database}"
