"""The real sentry-sdk as django-q2's `error_reporter`, with a transport that writes to a file."""

import json
from pathlib import Path

import sentry_sdk
from sentry_sdk.transport import Transport


class Reporter:
    """As the django-q-sentry package has it. The tests register it as an entry point."""

    def __init__(self, file):
        class ToFile(Transport):
            def capture_envelope(self, envelope):
                if event := envelope.get_event():
                    with Path(file).open("a") as events:
                        print(json.dumps(event), file=events)

        sentry_sdk.init(dsn="http://key@sentry.invalid/1", transport=ToFile)

    def report(self):
        sentry_sdk.capture_exception()
