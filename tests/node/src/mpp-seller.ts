// The mppx paywalls as they come, on Express. The terms are test-seller's.
//
//   node dist/mpp-seller.js FACILITATOR_URL PORT mppx|both
//
// `mppx` is its own paywall. `both` is the official x402 paywall, wrapped to take MPP too. `/paid` sells to any method.
// Its handler prints `handler TAG`, with the request's `x-test-tag`, and other headers steer it: `x-test-hold` never
// answers, `x-test-status` is its status, and with `x-test-text` it answers in a way that gets no receipt from `mppx`.

import { randomUUID } from "node:crypto";

import { HTTPFacilitatorClient, x402ResourceServer } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import express, { type RequestHandler } from "express";
import { evm, Mppx } from "mppx/express";
import { mpp } from "mppx/x402/express";

const [url, port, kind] = process.argv.slice(2);
if (url === undefined || port === undefined) {
  throw new Error("usage: mpp-seller.js FACILITATOR_URL PORT mppx|both");
}
const recipient = "0x209693Bc6afc0C5328bA36FaF03C514EF312287C";
const secrets = { realm: "shop.example", secretKey: "a key that signs challenges in tests, and nothing else" };

function ownPaywall(facilitator: string): RequestHandler {
  const charge = evm.charge({
    currency: "0x036CbD53842c5426634e7929541eC2318f3dCF7e",
    chainId: 84532,
    decimals: 6,
    authorization: { name: "USDC", version: "2" },
    recipient,
    x402: { facilitator, routeBinding: "resource" },
  });
  return Mppx.create({ methods: [charge], ...secrets }).evm.charge({ amount: "0.001" });
}

function paywallOfBoth(url: string): RequestHandler {
  const network = "eip155:84532";
  const accepts = { scheme: "exact", network, payTo: recipient, price: "$0.001", maxTimeoutSeconds: 300 } as const;
  const server = new x402ResourceServer(new HTTPFacilitatorClient({ url })).register(network, new ExactEvmScheme());
  return mpp({ "/paid": { accepts } }, server, secrets);
}

const app = express();
app.all("/paid", kind === "both" ? paywallOfBoth(url) : ownPaywall(url), (request, response) => {
  console.log(`handler ${request.get("x-test-tag") ?? ""}`);
  if (request.get("x-test-hold") !== undefined) return;
  const goods = { goods: randomUUID(), key: request.get("x-purchase-key") };
  response.status(Number(request.get("x-test-status") ?? 200));
  if (request.get("x-test-text") === undefined) response.json(goods);
  else response.send(JSON.stringify(goods));
});
app.listen(Number(port), "127.0.0.1", (error) => {
  if (error) throw error;
  console.log(`listening http://127.0.0.1:${port}`);
});
