"""The official FastAPI paywall as it comes, for the proxy to stand in front of.

    python proxied_seller.py FACILITATOR_URL PORT

Its routes, terms and output are those of node/src/proxied-seller.ts.
"""

import asyncio
import socket
import sys
import uuid

import uvicorn
from fastapi import FastAPI, Request
from x402 import x402ResourceServer
from x402.http import FacilitatorConfig, HTTPFacilitatorClient, PaymentOption, RouteConfig
from x402.http.middleware.fastapi import payment_middleware
from x402.mechanisms.evm.exact import register_exact_evm_server

NETWORK = "eip155:84532"


def route(flow: str) -> RouteConfig:
    """A paid route that settles in the given order."""
    option = PaymentOption(
        scheme="exact",
        pay_to="0x209693Bc6afc0C5328bA36FaF03C514EF312287C",
        price="$0.001",
        network=NETWORK,
        max_timeout_seconds=300,
        extra={"paymentFlow": flow},
    )
    return RouteConfig(accepts=[option])


async def handler(request: Request) -> dict[str, str | None]:
    """Answers with goods that are new each time."""
    print("handler", request.headers.get("x-test-tag", ""), flush=True)
    if "x-test-hold" in request.headers:
        await asyncio.Event().wait()
    return {"goods": str(uuid.uuid4()), "key": request.headers.get("x-purchase-key")}


def main(facilitator: str, port: int) -> None:
    """Serves until it is killed."""
    server = x402ResourceServer(HTTPFacilitatorClient(FacilitatorConfig(url=facilitator)))
    register_exact_evm_server(server, NETWORK)
    app = FastAPI()
    app.middleware("http")(
        payment_middleware({"GET /last": route("authorization"), "GET /first": route("upfront")}, server)
    )
    app.get("/last")(handler)
    app.get("/first")(handler)
    listener = socket.create_server(("127.0.0.1", port))
    print(f"listening http://127.0.0.1:{port}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
