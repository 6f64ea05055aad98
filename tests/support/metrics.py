"""What Prometheus would read from a farm."""

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.cluster import TOKEN


def get(farm, path):
    return httpx.get(farm.url + path, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False, timeout=60)


def samples(farm):
    """By name and the labels' values, in the order of the labels' names."""
    families = text_string_to_metric_families(get(farm, "/metrics").text)
    return {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}
