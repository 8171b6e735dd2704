"""The official MCP server with the official x402 wrapper, for the proxy to stand in front of.

    python mcp_seller.py FACILITATOR_URL PORT events|json

Its tool is that of src/mcp/server.rs.
"""

import socket
import sys
import uuid

import uvicorn
from mcp.server.fastmcp import FastMCP
from x402 import ResourceConfig, x402ResourceServer
from x402.extensions.payment_identifier import PAYMENT_IDENTIFIER, declare_payment_identifier_extension
from x402.http import FacilitatorConfig, HTTPFacilitatorClient
from x402.mcp import create_payment_wrapper
from x402.mechanisms.evm.exact import register_exact_evm_server

PRICE = ResourceConfig(
    scheme="exact",
    pay_to="0x209693Bc6afc0C5328bA36FaF03C514EF312287C",
    price="$0.001",
    network="eip155:84532",
    max_timeout_seconds=300,
)


def main(facilitator: str, port: int, framing: str) -> None:
    """Serves until it is killed."""
    mcp = FastMCP("quotes", json_response=framing == "json", log_level="WARNING")
    # docs: start
    server = x402ResourceServer(HTTPFacilitatorClient(FacilitatorConfig(url=facilitator)))
    register_exact_evm_server(server, "eip155:84532")
    server.initialize()
    paid = create_payment_wrapper(
        server,
        accepts=server.build_payment_requirements(PRICE),
        extensions={PAYMENT_IDENTIFIER: declare_payment_identifier_extension()},
    )
    # docs: end
    seen: set[str] = set()

    async def quote(city: str) -> str:
        await mcp.get_context().report_progress(0.5)
        if city.startswith("flaky") and city not in seen:
            seen.add(city)
            raise RuntimeError("no quote")
        return str(uuid.uuid4())

    mcp.tool()(paid(quote))
    listener = socket.create_server(("127.0.0.1", port))
    print(f"listening http://127.0.0.1:{port}", flush=True)
    uvicorn.Server(uvicorn.Config(mcp.streamable_http_app(), log_level="warning")).run([listener])


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
