"""The official Python client, which takes the steps of node/src/parity/buyer.ts.

python client.py STEPS
"""

import asyncio
import json
import os
import sys
from functools import cache
from typing import TypedDict

import httpx
from eth_account import Account
from journal import NotingTransport, note, note_response
from repeatable import make_repeatable
from x402 import x402Client
from x402.extensions import sign_in_with_x as siwx
from x402.extensions.payment_identifier import append_payment_identifier_to_extensions
from x402.http.clients.httpx import x402AsyncTransport
from x402.mechanisms.evm.batch_settlement.client import BatchSettlementEvmScheme, RefundOptions
from x402.mechanisms.evm.batch_settlement.client.refund import _RefundResponse
from x402.mechanisms.evm.exact import ExactEvmClientScheme
from x402.mechanisms.evm.signers import EthAccountSigner
from x402.mechanisms.evm.upto import UptoEvmClientScheme
from x402.schemas import PaymentCreationContext, PaymentRequired

NETWORK = "eip155:84532"


class Step(TypedDict):
    """One request, with the payment that it may need."""

    method: str
    path: str
    headers: dict[str, str]
    body: str | None
    wallet: str | None
    identifier: str | None
    follows_redirects: bool
    refund: str | None


@cache
def channel(wallet: str) -> BatchSettlementEvmScheme:
    """The wallet's channel, which lasts from step to step."""
    return BatchSettlementEvmScheme(EthAccountSigner(Account.from_key(wallet * 32)))


def client(wallet: str, identifier: str | None) -> x402Client:
    """A client with every EVM scheme and sign-in-with-x."""

    def add_identifier(context: PaymentCreationContext) -> None:
        challenge = context.payment_required
        if identifier and isinstance(challenge, PaymentRequired) and challenge.extensions:
            append_payment_identifier_to_extensions(challenge.extensions, identifier)

    account = Account.from_key(wallet * 32)
    payer = x402Client()
    payer.register(NETWORK, ExactEvmClientScheme(EthAccountSigner(account)))
    payer.register(NETWORK, UptoEvmClientScheme(EthAccountSigner(account)))
    payer.register(NETWORK, channel(wallet))
    payer.register_extension(
        siwx.create_siwx_client_extension(siwx.CreateSIWxClientExtensionOptions([account]))
    )
    payer.on_before_payment_creation(add_identifier)
    return payer


def get_for_refund(url: str, headers: dict[str, str]) -> _RefundResponse:
    """A refund is asked for without the client's transport."""
    response = httpx.get(url, headers=headers, timeout=60)
    note_response("buyer is answered", response)
    return _RefundResponse(response.status_code, dict(response.headers))


async def take(step: Step) -> None:
    """Takes one step."""
    url, wallet = os.environ["ORIGIN"] + step["path"], step["wallet"]
    if wallet and step["refund"]:
        channel(wallet).refund(url, RefundOptions(amount=step["refund"], fetch=get_for_refund))
        return
    plain = NotingTransport("buyer is answered")
    transport = x402AsyncTransport(client(wallet, step["identifier"]), plain) if wallet else plain
    async with httpx.AsyncClient(
        transport=transport, timeout=60, follow_redirects=step["follows_redirects"]
    ) as http:
        await http.request(step["method"], url, headers=step["headers"], content=step["body"])


async def main(steps: list[Step]) -> None:
    """Takes the steps in turn."""
    make_repeatable("buyer")
    for step in steps:
        note("step", path=step["path"])
        try:
            await take(step)
        except Exception as error:
            note("buyer fails", error=repr(error))


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1])))
