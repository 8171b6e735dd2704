// The official Express paywall. A path's first word picks the terms (see shop.ts), and its second the handler.
//
//   node dist/parity/express.js FACILITATOR_URL PORT

import { setImmediate } from "node:timers/promises";

import { paymentMiddlewareFromHTTPServer, setSettlementOverrides } from "@x402/express";
import express from "express";

import { note } from "./journal.js";
import { corsHeaders, GOODS, paywall, runJob, serve } from "./shop.js";

const app = express();
app.use((request, response, next) => {
  if (request.headers.origin !== undefined) response.set(corsHeaders(request.headers.origin));
  if (request.method === "OPTIONS") response.end();
  else next();
});
app.use(paymentMiddlewareFromHTTPServer(paywall, undefined, undefined, false));
app.use((_request, _response, next) => {
  note("handler runs");
  next();
});

app.post("/jobs/:name", async (request, response) => response.json(await runJob(request.params.name)));
app.get("/:terms/goods", (_, response) => response.cookie("a", "1").cookie("b", "2").json(GOODS));
app.post("/:terms/echo", express.text(), (request, response) => response.status(201).send(request.body));
app.get("/:terms/nothing", (_, response) => response.sendStatus(204));
app.get("/:terms/failure", (_, response) => response.status(500).json({ error: "out of stock" }));
app.get("/:terms/redirect", (request, response) => response.redirect(307, request.query.to as string));
app.get("/:terms/file", (_, response) => response.sendFile("express.js", { root: import.meta.dirname }));
app.get("/:terms/metered", (request, response) => {
  setSettlementOverrides(response, { amount: request.query.amount as string });
  response.json(GOODS);
});
app.get("/:terms/stream", async (_, response) => {
  response.type("text/event-stream");
  for (const word of ["one", "two", "three"]) {
    response.write(`data: ${word}\n\n`);
    await setImmediate();
  }
  response.end();
});
serve(app);
