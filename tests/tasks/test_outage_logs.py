"""What Celery logs when Redis is lost."""

import logging

from celery.app.task import Context

from farm.core.logs import without_an_outages_traceback
from farm.tasks.app import JOIN_TASK, make_app


def test_redis_dying_at_a_chords_end_is_one_line_and_other_errors_have_tracebacks(
    redis_server, caplog, tmp_path, monkeypatch
):
    monkeypatch.setattr(caplog.handler, "filters", [without_an_outages_traceback])
    with make_app(redis_server.url) as app:
        app.backend.set_chord_size("chord", 1)
        app.broker = f"redis+socket://{tmp_path}/gone.sock"  # the member is counted, and the body cannot be sent
        app.conf.broker_transport_options |= {"max_retries": 0}
        member = Context(id="token", group="chord", group_index=0, chord=dict(app.signature(JOIN_TASK)))
        app.backend.on_chord_part_return(member, "SUCCESS", "success")

    assert "Chord callback for 'chord' raised" in caplog.text
    assert "Traceback" not in caplog.text
    logging.getLogger("celery.worker").error("a fault", exc_info=KeyError("another"))
    assert "KeyError: 'another'" in caplog.text
