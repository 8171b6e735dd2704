"""Appends what a program sees to the file in $JOURNAL, as node/src/parity/journal.ts does."""

import json
import os
from collections.abc import Iterable

import httpx


def note(event: str, **details: object) -> None:
    """Writes one line."""
    with open(os.environ["JOURNAL"], "a") as journal:
        print(json.dumps({"event": event, **details}), file=journal)


def by_name(headers: Iterable[tuple[bytes, bytes]]) -> dict[str, list[str]]:
    """The values of each header."""
    values: dict[str, list[str]] = {}
    for name, value in headers:
        values.setdefault(name.decode().lower(), []).append(value.decode())
    return values


def note_response(event: str, response: httpx.Response) -> None:
    """Notes a response whose body has been read."""
    note(event, status=response.status_code, headers=by_name(response.headers.raw), body=response.text)


class NotingTransport(httpx.AsyncHTTPTransport):
    """Notes each response."""

    def __init__(self, event: str) -> None:
        super().__init__(trust_env=False)
        self.event = event

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        response = await super().handle_async_request(request)
        await response.aread()
        note_response(self.event, response)
        return response
