"""What the soak's callers have in common: each goes on through outages, in a thread."""

import random
import time
from collections import Counter

from django.db import Error, connection


class Caller:
    def __init__(self):
        self.stopping = False
        self.pausing = False
        self.tally = Counter()

    def call(self, chance):
        """Make some calls. Return false if there is nothing to do for now."""
        raise NotImplementedError

    def call_until_stopped(self, seed):
        chance = random.Random(seed)
        while not self.stopping:
            try:
                if self.pausing or not self.call(chance):
                    time.sleep(0.1)
            except Error as error:
                self.tally["deadlocks" if "deadlock" in str(error) else "lost connections"] += 1
                connection.close()
                time.sleep(0.2)
