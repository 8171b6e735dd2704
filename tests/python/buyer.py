"""One purchase by the official Python client. It keeps nothing, so a second run is a buyer that restarted.

    BUYER_KEY=0x... python buyer.py URL IDENTIFIER

Prints the response as one line of JSON, with the nonce that it signed.
"""

import asyncio
import json
import os
import sys

from eth_account import Account
from x402 import x402Client
from x402.extensions.payment_identifier import append_payment_identifier_to_extensions
from x402.http.clients.httpx import x402HttpxClient
from x402.mechanisms.evm.exact import ExactEvmClientScheme
from x402.mechanisms.evm.signers import EthAccountSigner
from x402.schemas import PaymentCreatedContext, PaymentCreationContext, PaymentRequired


async def buy(url: str, identifier: str, key: str) -> dict[str, object]:
    """Pays for `url` under `identifier`, and describes the response."""
    signed: dict[str, str] = {}

    def add_identifier(context: PaymentCreationContext) -> None:
        challenge = context.payment_required
        if isinstance(challenge, PaymentRequired) and challenge.extensions:
            append_payment_identifier_to_extensions(challenge.extensions, identifier)

    def note_nonce(context: PaymentCreatedContext) -> None:
        signed["nonce"] = context.payment_payload.payload["authorization"]["nonce"]

    client = x402Client()
    client.register("eip155:*", ExactEvmClientScheme(EthAccountSigner(Account.from_key(key))))
    client.on_before_payment_creation(add_identifier)
    client.on_after_payment_creation(note_nonce)

    async with x402HttpxClient(client, timeout=60, trust_env=False) as http:
        response = await http.get(url)
    return {
        "status": response.status_code,
        "headers": dict(response.headers),
        "body": response.content.hex(),
        **signed,
    }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(buy(sys.argv[1], sys.argv[2], os.environ["BUYER_KEY"]))))
