"""Makes a process sign and answer alike in each run, as node/src/parity/repeatable.ts does."""

import os
import random
from datetime import datetime, tzinfo
from typing import Self
from unittest.mock import patch

NOW = int(os.environ["NOW"])


class StoppedClock(datetime):
    """It is always $NOW."""

    @classmethod
    def now(cls, tz: tzinfo | None = None) -> Self:
        return cls.fromtimestamp(NOW, tz)


def make_repeatable(seed: str) -> None:
    """Stops the clock, and draws random bytes from a sequence that `seed` picks."""
    draw = random.Random(seed).randbytes
    patch("os.urandom", draw).start()
    patch("secrets.token_bytes", draw).start()
    patch("time.time", lambda: float(NOW)).start()
    for module in ["server", "validate"]:
        patch(f"x402.extensions.sign_in_with_x.{module}.datetime", StoppedClock).start()
