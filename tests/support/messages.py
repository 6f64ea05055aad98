"""An attempt's message that the coordinator knows nothing of."""

from farm.core.redis_client import TERM
from farm.tasks.app import make_app
from farm.tasks.chords import Queues
from tests.support.waiting import wait_for


def publish(cluster, call):
    term = wait_for(lambda: cluster.redis.get(TERM), "the leader's term")
    Queues(make_app(cluster.redis_server.url), cluster.redis, int(term)).publish([call])
