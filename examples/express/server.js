// An ordinary x402 seller. The proxy starts it, and sets PORT and X402_FACILITATOR_URL.

import { HTTPFacilitatorClient } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import express from "express";

const { X402_FACILITATOR_URL: url, PAY_TO: payTo, PORT: port } = process.env;
if (!url || !payTo || !port) {
  throw new Error("set PAY_TO, and start this through x402-idempotency proxy");
}

const network = "eip155:84532";
const paywall = new x402ResourceServer(new HTTPFacilitatorClient({ url })).register(network, new ExactEvmScheme());
const app = express();
app.use(paymentMiddleware({ "GET /weather": { accepts: { scheme: "exact", network, payTo, price: "$0.001" } } }, paywall));

app.get("/weather", (request, response) => {
  // The handler can run more than once for a purchase, and this header is the same each time.
  response.json({ weather: "sunny", purchase: request.get("x-purchase-key") });
});

app.listen(Number(port), "127.0.0.1");
