// The official Express paywalls as they come, for the proxy to stand in front of. The terms are test-seller's.
//
//   node dist/proxied-seller.js FACILITATOR_URL PORT [v1]
//
// `/last` settles after the handler. `/first` settles before it, which v1 cannot. The handler prints
// `handler TAG`, with the request's `x-test-tag`, and never answers a request that has `x-test-hold`.
//
// package.json swaps the v1 package's `wagmi` for a small one. Only its build uses it, and it brings hundreds more.

import { randomUUID } from "node:crypto";

import express, { type RequestHandler } from "express";

const [url, port, version] = process.argv.slice(2);
if (url === undefined || port === undefined) {
  throw new Error("usage: proxied-seller.js FACILITATOR_URL PORT [v1]");
}
const payTo = "0x209693Bc6afc0C5328bA36FaF03C514EF312287C";

async function paywallV1(url: string): Promise<RequestHandler> {
  const { paymentMiddleware } = await import("x402-express");
  const terms = { price: "$0.001", network: "base-sepolia", config: { maxTimeoutSeconds: 300 } } as const;
  return paymentMiddleware(payTo, { "GET /last": terms }, { url: url as `${string}://${string}` });
}

async function paywallV2(url: string): Promise<RequestHandler> {
  const { HTTPFacilitatorClient } = await import("@x402/core/server");
  const { ExactEvmScheme } = await import("@x402/evm/exact/server");
  const { paymentMiddleware, x402ResourceServer } = await import("@x402/express");
  const network = "eip155:84532";
  const accepts = { scheme: "exact", network, payTo, price: "$0.001", maxTimeoutSeconds: 300 } as const;
  const routes = {
    "GET /last": { accepts },
    "GET /first": { accepts: { ...accepts, extra: { paymentFlow: "upfront" } } },
  };
  const server = new x402ResourceServer(new HTTPFacilitatorClient({ url })).register(network, new ExactEvmScheme());
  return paymentMiddleware(routes, server);
}

const app = express();
app.use(await (version === "v1" ? paywallV1(url) : paywallV2(url)));
app.get(["/last", "/first"], (request, response) => {
  console.log(`handler ${request.get("x-test-tag") ?? ""}`);
  if (request.get("x-test-hold") === undefined) {
    response.json({ goods: randomUUID(), key: request.get("x-purchase-key") });
  }
});
app.listen(Number(port), "127.0.0.1", (error) => {
  if (error) throw error;
  console.log(`listening http://127.0.0.1:${port}`);
});
