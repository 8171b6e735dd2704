"""An ordinary x402 seller. The proxy starts it, and sets PORT and X402_FACILITATOR_URL."""

import os
from typing import Annotated

import uvicorn
from fastapi import FastAPI, Header
from x402 import x402ResourceServer
from x402.http import FacilitatorConfig, HTTPFacilitatorClient, PaymentOption, RouteConfig
from x402.http.middleware.fastapi import payment_middleware
from x402.mechanisms.evm.exact import register_exact_evm_server

NETWORK = "eip155:84532"

facilitator = os.environ["X402_FACILITATOR_URL"]
server = x402ResourceServer(HTTPFacilitatorClient(FacilitatorConfig(url=facilitator)))
register_exact_evm_server(server, NETWORK)
price = PaymentOption(scheme="exact", network=NETWORK, pay_to=os.environ["PAY_TO"], price="$0.001")
app = FastAPI()
app.middleware("http")(payment_middleware({"GET /weather": RouteConfig(accepts=[price])}, server))


@app.get("/weather")
def weather(x_purchase_key: Annotated[str | None, Header()] = None) -> dict[str, str | None]:
    # The handler can run more than once for a purchase, and this header is the same each time.
    return {"weather": "sunny", "purchase": x_purchase_key}


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ["PORT"]))
