"""The soak's probes find a cluster that has stopped, even beside one that works."""

import pytest

from tests.support.timers import deliveries

from .probes import stalled


@pytest.mark.postgresql
def test_the_probes_name_each_cluster_that_fires_no_timer(start_cluster, settings):
    script, names = deliveries()["DELIVERIES"]["script"], ["sound", "absent"]
    settings.STATICHART_TIMERS = {"DELIVERIES": {name: script | {"QUEUE": name} for name in names}}
    start_cluster(q={"cluster_name": "sound", "timer_queues": ["sound"]})
    assert stalled(["sound"]) == []
    assert stalled(["absent"], patience=2) == ["absent"]
