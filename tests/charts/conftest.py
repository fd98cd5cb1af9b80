from itertools import count

import pytest

from tests.apps.charts.models import CHARTS, Run, TrustedRun


@pytest.fixture
def scxml(tmp_path):
    """Write the body of a document to a new file."""
    numbers = count()

    def write(body, attributes=""):
        path = tmp_path / f"chart{next(numbers)}.scxml"
        namespace = 'xmlns="http://www.w3.org/2005/07/scxml"'
        path.write_text(f"<scxml {namespace} {attributes}>{body}</scxml>", encoding="utf-8")
        return path

    return write


@pytest.fixture
def start(db, scxml):
    """Create a row for a chart class, a path, or the body of an SCXML document."""

    def create(chart, *, trusted=False, **fields):
        source = scxml(chart) if isinstance(chart, str) else chart
        if isinstance(chart, type):
            CHARTS[source := chart.__name__] = chart
        return (TrustedRun if trusted else Run).objects.create(source=str(source), **fields)

    yield create
    CHARTS.clear()


@pytest.fixture
def keys(settings):
    """Switch encryption on with these keys, or off with none."""

    def use(*keys):
        backend = "statichart_timers.contrib.fernet.FernetCodec"
        codec = {"CODEC": {"BACKEND": backend, "OPTIONS": {"keys": keys}}}
        settings.STATICHART_TIMERS = codec if keys else {}

    return use
