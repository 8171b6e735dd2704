"""The official MCP client with the official x402 client, in one session.

    BUYER_KEY=0x... python mcp_buyer.py URL meta|http

It pays in `_meta`, or by answering HTTP 402. Each connection to the address that it prints brings the JSON of
one order, and gets the tool's result.
"""

import asyncio
import json
import os
import sys

import httpx
from eth_account import Account
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from x402 import x402Client
from x402.extensions.payment_identifier import append_payment_identifier_to_extensions
from x402.http.clients.httpx import x402HttpxClient
from x402.mcp.client import x402MCPSession
from x402.mechanisms.evm.exact import ExactEvmClientScheme
from x402.mechanisms.evm.signers import EthAccountSigner
from x402.schemas import PaymentCreationContext, PaymentRequired


class Buyer:
    """Pays under the identifier of its latest order."""

    def __init__(self, key: str) -> None:
        self.identifier: str | None = None
        self.payer = x402Client()
        self.payer.register("eip155:*", ExactEvmClientScheme(EthAccountSigner(Account.from_key(key))))
        self.payer.on_before_payment_creation(self.add_identifier)

    def add_identifier(self, context: PaymentCreationContext) -> None:
        """Leaves the client as it comes, for an order with no identifier."""
        challenge = context.payment_required
        if self.identifier and isinstance(challenge, PaymentRequired) and challenge.extensions:
            append_payment_identifier_to_extensions(challenge.extensions, self.identifier)

    async def take_orders(self, session: x402MCPSession) -> None:
        """Runs for as long as the session does."""

        async def take(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            try:
                order = json.loads(await reader.read())
                self.identifier = order["identifier"]
                result = await session.call_tool("quote", {"city": order["city"]})
                writer.write(result.raw_result.model_dump_json(by_alias=True).encode())
            finally:
                writer.close()

        server = await asyncio.start_server(take, "127.0.0.1", 0)
        print(f"listening 127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
        await asyncio.Event().wait()


async def main(url: str, pays_in: str, key: str) -> None:
    """Serves until it is killed, or its session ends."""
    buyer = Buyer(key)
    if pays_in == "http":
        http: httpx.AsyncClient = x402HttpxClient(buyer.payer, trust_env=False, timeout=120)
    else:
        http = httpx.AsyncClient(trust_env=False, timeout=120)
    async with (
        streamable_http_client(url, http_client=http) as (read, write, _),
        ClientSession(read, write) as session,
    ):
        await session.initialize()
        await buyer.take_orders(x402MCPSession(session, buyer.payer))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], os.environ["BUYER_KEY"]))
