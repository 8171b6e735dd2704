"""The official Python client as it comes, with no hook and no identifier.

    BUYER_KEY=0x... python stock_buyer.py STEPS

STEPS is JSON: a list of steps, each a list of requests that are made at once. Prints a line of JSON for each.
"""

import asyncio
import json
import os
import sys
from typing import TypedDict

import httpx
from eth_account import Account
from x402 import x402Client
from x402.http.clients.httpx import PaymentError, x402HttpxClient
from x402.mechanisms.evm.exact import ExactEvmClientScheme
from x402.mechanisms.evm.signers import EthAccountSigner


class Order(TypedDict):
    """One request, and how long to wait for its answer."""

    url: str
    headers: dict[str, str]
    seconds: int


async def buy(http: httpx.AsyncClient, order: Order) -> dict[str, object] | None:
    """Describes the response, if one came."""
    try:
        response = await http.get(order["url"], headers=order["headers"], timeout=order["seconds"])
    except (httpx.HTTPError, PaymentError) as error:
        print(repr(error), file=sys.stderr)
        return None
    return {"status": response.status_code, "headers": dict(response.headers), "body": response.content.hex()}


async def main(steps: list[list[Order]], key: str) -> None:
    """Takes the steps one after another."""
    client = x402Client()
    client.register("eip155:*", ExactEvmClientScheme(EthAccountSigner(Account.from_key(key))))
    async with x402HttpxClient(client, trust_env=False) as http:
        for step in steps:
            for report in await asyncio.gather(*(buy(http, order) for order in step)):
                print(json.dumps(report), flush=True)


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1]), os.environ["BUYER_KEY"]))
