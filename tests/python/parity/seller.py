"""The official FastAPI paywall, with the terms, jobs and handlers of node/src/parity/express.ts.

    python seller.py FACILITATOR_URL PORT

The Python SDK has no `auth-capture`.
"""

import os
import socket
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import httpx
import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse, StreamingResponse
from journal import NotingTransport, by_name, note
from repeatable import make_repeatable
from starlette.types import Receive, Scope, Send
from x402 import x402ResourceServer
from x402.extensions import bazaar, payment_identifier
from x402.extensions import sign_in_with_x as siwx
from x402.http import FacilitatorConfig, HTTPFacilitatorClient, PaymentOption, RouteConfig
from x402.http.middleware.fastapi import payment_middleware, set_settlement_overrides
from x402.mechanisms.evm.batch_settlement.server import BatchSettlementEvmScheme
from x402.mechanisms.evm.exact import ExactEvmServerScheme
from x402.mechanisms.evm.upto import UptoEvmServerScheme

NETWORK = "eip155:84532"
SELLER = "0x209693Bc6afc0C5328bA36FaF03C514EF312287C"
GOODS = {"weather": "fair"}

jobs: dict[str, Callable[[], Awaitable[object]]] = {}
app = FastAPI(dependencies=[Depends(lambda: note("handler runs"))])


@app.post("/jobs/{name}")
async def job(name: str) -> object:
    return await jobs[name]()


@app.api_route("/{terms}/goods", methods=["GET", "HEAD"])
async def goods(response: Response) -> dict[str, str]:
    response.set_cookie("a", "1")
    response.set_cookie("b", "2")
    return GOODS


@app.post("/{terms}/echo")
async def echo(request: Request) -> Response:
    return Response(await request.body(), 201)


@app.get("/{terms}/nothing")
async def nothing() -> Response:
    return Response(status_code=204)


@app.get("/{terms}/failure")
async def failure() -> Response:
    return JSONResponse({"error": "out of stock"}, 500)


@app.get("/{terms}/redirect")
async def redirect(to: str) -> Response:
    return RedirectResponse(to)


@app.get("/{terms}/file")
async def file() -> Response:
    return FileResponse(__file__)


@app.get("/{terms}/metered")
async def metered(amount: str, response: Response) -> dict[str, str]:
    set_settlement_overrides(response, {"amount": amount})
    return GOODS


@app.get("/{terms}/stream")
async def stream() -> Response:
    events = (f"data: {word}\n\n" for word in ["one", "two", "three"])
    return StreamingResponse(events, media_type="text/event-stream")


def paid(scheme: str, extensions: dict[str, Any] | None = None, **extra: str) -> RouteConfig:
    """A route that costs 1,000."""
    option = PaymentOption(
        scheme=scheme, pay_to=SELLER, price="$0.001", network=NETWORK, max_timeout_seconds=3600, extra=extra
    )
    return RouteConfig(accepts=[option], extensions=extensions)


def add_paywall(url: str) -> None:
    """Puts the paywall before the handlers, and defines the jobs."""
    http = httpx.AsyncClient(transport=NotingTransport("paywall is answered"), timeout=60)
    facilitator = HTTPFacilitatorClient(FacilitatorConfig(url=url, http_client=http))
    batch = BatchSettlementEvmScheme(SELLER)
    server = x402ResourceServer(facilitator)
    # The SDK's schemes do not fit its own types.
    for scheme in [ExactEvmServerScheme(), UptoEvmServerScheme(), batch]:  # type: ignore[no-untyped-call]
        server.register(NETWORK, scheme)  # type: ignore[arg-type]
    members = siwx.CreateSIWxHookOptions(storage=siwx.InMemorySIWxStorage(), origin=os.environ["ORIGIN"])
    server.register_extension(siwx.create_siwx_resource_server_extension(members))
    named = payment_identifier.declare_payment_identifier_extension(required=True)
    routes = {
        "/exact/*": paid("exact"),
        "/upfront/*": paid("exact", paymentFlow="upfront"),
        "/permit/*": paid("exact", assetTransferMethod="permit2"),
        "/upto/*": paid("upto"),
        "/batch/*": paid("batch-settlement"),
        "/named/*": paid("exact", {"payment-identifier": named}),
        "/members/*": paid("exact", siwx.declare_siwx_extension()),
        "GET /listed/goods": paid("exact", bazaar.declare_discovery_extension()),
    }
    app.middleware("http")(payment_middleware(routes, server))

    async def discover() -> object:
        # The SDK's `with_bazaar` makes this request, but calls a method that the SDK's own client lacks.
        response = await http.get(f"{url}/discovery/resources", params={"type": "http", "limit": 5})
        return response.raise_for_status().json()

    channels = batch.create_channel_manager(facilitator, NETWORK)
    jobs.update(claim=channels.claim, settle=channels.settle, close=channels.refund, discover=discover)


async def noting_app(scope: Scope, receive: Receive, send: Send) -> None:
    """Notes each request before any middleware has it."""
    path = b"?".join(part for part in [scope["raw_path"], scope["query_string"]] if part).decode()
    note("app is asked", method=scope["method"], path=path, headers=by_name(scope["headers"]))
    await app(scope, receive, send)


def main(facilitator: str, port: int) -> None:
    """Serves until it is killed."""
    make_repeatable("seller")
    add_paywall(facilitator)
    app.add_middleware(CORSMiddleware, allow_origin_regex=".*", allow_headers=["*"], expose_headers=["*"])
    listener = socket.create_server(("127.0.0.1", port))
    print(f"listening http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    config = uvicorn.Config(noting_app, log_level="warning", lifespan="off", timeout_keep_alive=3600)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
