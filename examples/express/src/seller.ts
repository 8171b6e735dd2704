// An ordinary x402 seller. Behind the proxy, FACILITATOR_URL is the proxy's inner listener.

import { HTTPFacilitatorClient } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import express from "express";

const { FACILITATOR_URL: url, PAY_TO: payTo, PORT: port = "3000" } = process.env;
if (url === undefined || payTo === undefined) {
  throw new Error("set FACILITATOR_URL and PAY_TO");
}

const network = "eip155:84532";
const paywall = new x402ResourceServer(new HTTPFacilitatorClient({ url })).register(network, new ExactEvmScheme());
const app = express();
app.use(paymentMiddleware({ "GET /weather": { accepts: { scheme: "exact", network, payTo, price: "$0.001" } } }, paywall));

app.get("/weather", (request, response) => {
  // The handler can run more than once for a purchase, and this header is the same each time.
  response.json({ weather: "sunny", purchase: request.get("x-purchase-key") });
});

app.listen(Number(port), "127.0.0.1", (error) => {
  if (error) throw error;
  console.log(`listening http://127.0.0.1:${port}`);
});
