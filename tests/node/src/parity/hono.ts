// The official Hono paywall, with the handlers of express.ts.
//
//   node dist/parity/hono.js FACILITATOR_URL PORT

import { getRequestListener } from "@hono/node-server";
import { serveStatic } from "@hono/node-server/serve-static";
import { paymentMiddlewareFromHTTPServer, setSettlementOverrides } from "@x402/hono";
import { Hono } from "hono";
import { setCookie } from "hono/cookie";
import { streamSSE } from "hono/streaming";

import { note } from "./journal.js";
import { corsHeaders, GOODS, paywall, runJob, serve } from "./shop.js";

const app = new Hono();
app.use(async (context, next) => {
  if (context.req.method === "OPTIONS") context.res = context.body(null);
  else await next();
  const origin = context.req.header("origin");
  if (origin === undefined) return;
  for (const [name, value] of Object.entries(corsHeaders(origin))) context.header(name, value);
});
app.use(paymentMiddlewareFromHTTPServer(paywall, undefined, undefined, false));
app.use((_, next) => {
  note("handler runs");
  return next();
});

app.post("/jobs/:name", async (context) => context.json(await runJob(context.req.param("name"))));
app.get("/:terms/goods", (context) => {
  setCookie(context, "a", "1");
  setCookie(context, "b", "2");
  return context.json(GOODS);
});
app.post("/:terms/echo", async (context) => context.text(await context.req.text(), 201));
app.get("/:terms/nothing", (context) => context.body(null, 204));
app.get("/:terms/failure", (context) => context.json({ error: "out of stock" }, 500));
app.get("/:terms/redirect", (context) => context.redirect(context.req.query("to") ?? "", 307));
app.get("/:terms/file", serveStatic({ root: import.meta.dirname, path: "hono.js" }));
app.get("/:terms/metered", (context) => {
  setSettlementOverrides(context, { amount: context.req.query("amount") });
  return context.json(GOODS);
});
app.get("/:terms/stream", (context) =>
  streamSSE(context, async (stream) => {
    for (const data of ["one", "two", "three"]) await stream.writeSSE({ data });
  }),
);

const listener = getRequestListener(app.fetch);
serve((request, response) => void listener(request, response));
