// The official Express paywall before a handler that does nothing else, for `benches/run sidecar`.
//
//   node dist/bench-seller.js FACILITATOR_URL PORT

import { randomUUID } from "node:crypto";

import { HTTPFacilitatorClient } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import express from "express";

const [url, port] = process.argv.slice(2);
if (url === undefined || port === undefined) {
  throw new Error("usage: bench-seller.js FACILITATOR_URL PORT");
}

const network = "eip155:84532";
const payTo = "0x209693Bc6afc0C5328bA36FaF03C514EF312287C";
const paywall = new x402ResourceServer(new HTTPFacilitatorClient({ url })).register(network, new ExactEvmScheme());

express()
  .use(paymentMiddleware({ "GET /paid": { accepts: { scheme: "exact", network, payTo, price: "$0.001" } } }, paywall))
  .get("/paid", (_request, response) => {
    response.json({ goods: randomUUID() });
  })
  .listen(Number(port), "127.0.0.1");
