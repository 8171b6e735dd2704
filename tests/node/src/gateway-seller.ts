// The official Hono paywall as a platform runs it: over TLS, in several processes, and only under its own host name.
//
//   TOKEN=… node dist/gateway-seller.js FACILITATOR_URL PORT CERTIFICATE KEY

import cluster from "node:cluster";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";

import { getRequestListener } from "@hono/node-server";
import { type FacilitatorConfig, HTTPFacilitatorClient } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/hono";
import { Hono } from "hono";

const WORKERS = 2;
const [url, port, certificate, key] = process.argv.slice(2);
if (url === undefined || port === undefined || certificate === undefined || key === undefined) {
  throw new Error("usage: gateway-seller.js FACILITATOR_URL PORT CERTIFICATE KEY");
}

if (cluster.isPrimary) {
  let listening = 0;
  cluster.on("listening", () => {
    if (++listening === WORKERS) console.log(`listening https://127.0.0.1:${port}`);
  });
  for (let started = 0; started < WORKERS; started++) cluster.fork();
} else {
  const token = { Authorization: `Bearer ${process.env.TOKEN ?? ""}` };
  const createAuthHeaders: FacilitatorConfig["createAuthHeaders"] = () =>
    Promise.resolve({ verify: token, settle: token, supported: token });
  const network = "eip155:84532";
  const payTo = "0x209693Bc6afc0C5328bA36FaF03C514EF312287C";
  const accepts = { scheme: "exact", network, payTo, price: "$0.001", maxTimeoutSeconds: 300 } as const;
  const paywall = new x402ResourceServer(new HTTPFacilitatorClient({ url, createAuthHeaders }));

  const app = new Hono();
  app.use(async (context, next) => {
    if (context.req.header("host") !== `127.0.0.1:${port}`) context.res = context.text("no such app", 404);
    else await next();
  });
  app.use(paymentMiddleware({ "GET /paid": { accepts } }, paywall.register(network, new ExactEvmScheme())));
  app.get("/old", (context) => context.redirect(new URL("/paid", context.req.url)));
  app.get("/paid", (context) =>
    context.json({ goods: randomUUID(), process: process.pid, host: context.req.header("x-forwarded-host") }),
  );
  const listener = getRequestListener(app.fetch);
  const tls = { cert: readFileSync(certificate), key: readFileSync(key) };
  createServer(tls, (request, response) => void listener(request, response)).listen(Number(port), "127.0.0.1");
}
