// The official Express paywall as it comes, for the proxy to stand in front of. Each mint has a path.
//
//   node dist/proxied-seller.js FACILITATOR_URL PORT PAY_TO MINT...

import { randomUUID } from "node:crypto";
import { HTTPFacilitatorClient } from "@x402/core/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import { ExactSvmScheme } from "@x402/svm/exact/server";
import express from "express";
import { NETWORK } from "./chain.js";

const [url, port, payTo, ...mints] = process.argv.slice(2);
if (url === undefined || port === undefined || payTo === undefined) {
  throw new Error("usage: proxied-seller.js FACILITATOR_URL PORT PAY_TO MINT...");
}

const offer = (asset: string) => ({ scheme: "exact", network: NETWORK, payTo, price: { asset, amount: "1000" } }) as const;
const routes = Object.fromEntries(mints.map((mint) => [`GET /${mint}`, { accepts: offer(mint) }]));
const server = new x402ResourceServer(new HTTPFacilitatorClient({ url })).register(NETWORK, new ExactSvmScheme());

const app = express();
app.use(paymentMiddleware(routes, server));
app.get("/:mint", (_, response) => {
  response.json({ goods: randomUUID() });
});
app.listen(Number(port), "127.0.0.1", (error) => {
  if (error) throw error;
  console.log(`listening http://127.0.0.1:${port}`);
});
