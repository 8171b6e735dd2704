"""The Python buyer that docs/buyers.md shows, between the two marks.

BUYER_KEY=0x... python keep_identifier.py URL FILE
"""

# docs: start
import os
from pathlib import Path

import httpx
from eth_account import Account
from x402 import x402Client
from x402.extensions.payment_identifier import append_payment_identifier_to_extensions, generate_payment_id
from x402.http.clients.httpx import x402HttpxClient
from x402.mechanisms.evm.exact import ExactEvmClientScheme
from x402.mechanisms.evm.signers import EthAccountSigner
from x402.schemas import PaymentCreationContext, PaymentRequired


async def buy(url: str, file: Path, key: str) -> httpx.Response:
    """Buys `url` under the identifier in `file`, which belongs to this one purchase."""
    if not file.exists():
        with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_SYNC, 0o600), "w") as new:
            new.write(generate_payment_id())
    identifier = file.read_text()

    def add_identifier(context: PaymentCreationContext) -> None:
        challenge = context.payment_required
        if isinstance(challenge, PaymentRequired) and challenge.extensions:
            append_payment_identifier_to_extensions(challenge.extensions, identifier)

    client = x402Client()
    client.register("eip155:*", ExactEvmClientScheme(EthAccountSigner(Account.from_key(key))))
    client.on_before_payment_creation(add_identifier)
    async with x402HttpxClient(client, timeout=120) as http:
        return await http.get(url)


# docs: end

if __name__ == "__main__":
    import asyncio
    import sys

    response = asyncio.run(buy(sys.argv[1], Path(sys.argv[2]), os.environ["BUYER_KEY"]))
    print(response.status_code, response.content.hex())
