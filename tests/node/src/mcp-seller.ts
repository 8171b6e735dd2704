// The official MCP server, selling the tool `quote` through the official resource server. The terms are test-seller's.
//
//   node dist/mcp-seller.js FACILITATOR_URL PORT
//
// `/mcp` has sessions, `/stateless` has none, and `/sse` with `/messages` is the older transport. The tool prints
// `tool CITY`. Its first run fails for a city with `flaky` in it, and takes two seconds if that starts with `slow`.

import { randomUUID } from "node:crypto";
import { setTimeout } from "node:timers/promises";

import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import type { CallToolResult } from "@modelcontextprotocol/sdk/types.js";
import { HTTPFacilitatorClient, x402ResourceServer } from "@x402/core/server";
import type { PaymentPayload } from "@x402/core/types";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import express from "express";
import { z } from "zod";

const [url, port] = process.argv.slice(2);
if (url === undefined || port === undefined) {
  throw new Error("usage: mcp-seller.js FACILITATOR_URL PORT");
}
const network = "eip155:84532";
const payTo = "0x209693Bc6afc0C5328bA36FaF03C514EF312287C";
const paywall = new x402ResourceServer(new HTTPFacilitatorClient({ url })).register(network, new ExactEvmScheme());
await paywall.initialize();
const price = { scheme: "exact", network, payTo, price: "$0.001", maxTimeoutSeconds: 300 } as const;
const accepts = await paywall.buildPaymentRequirements(price);

function failure(text: string): CallToolResult {
  return { isError: true, content: [{ type: "text", text }] };
}

// It is only text, since a client checks structured content against the tool's output schema.
async function challenge(error: string): Promise<CallToolResult> {
  const terms = await paywall.createPaymentRequiredResponse(accepts, { url: "mcp://tool/quote" }, error);
  return failure(JSON.stringify(terms));
}

async function sell(given: unknown, tool: () => Promise<CallToolResult>): Promise<CallToolResult> {
  const payment = (typeof given === "string" ? JSON.parse(atob(given)) : given) as PaymentPayload | undefined;
  const terms = payment && paywall.findMatchingRequirements(accepts, payment);
  if (!payment || !terms) return challenge("Payment required");
  const verdict = await paywall.verifyPayment(payment, terms);
  if (!verdict.isValid) return challenge(verdict.invalidReason ?? "invalid");
  const result = await tool();
  if (result.isError) return result;
  const receipt = await paywall.settlePayment(payment, terms).catch(() => undefined);
  return receipt?.success ? { ...result, _meta: { "x402/payment-response": receipt } } : challenge("Not settled");
}

const seen = new Set<string>();

async function quote(city: string): Promise<CallToolResult> {
  console.log(`tool ${city}`);
  const isFirst = !seen.has(city);
  seen.add(city);
  if (isFirst && city.startsWith("slow")) await setTimeout(2000);
  if (isFirst && city.includes("flaky")) return failure("no quote");
  const text = `${city} ${randomUUID()}`;
  return { content: [{ type: "text", text }], structuredContent: { text } };
}

function server(): McpServer {
  const tools = new McpServer({ name: "seller", version: "1" });
  const schemas = { inputSchema: { city: z.string() }, outputSchema: { text: z.string() } };
  tools.registerTool("quote", schemas, ({ city }, { _meta }) => sell(_meta?.["x402/payment"], () => quote(city)));
  return tools;
}

const app = express().use(express.json({ limit: "8mb" }));

const sessions = new Map<string, StreamableHTTPServerTransport>();
app.all(["/mcp", "/stateless"], async (request, response) => {
  let transport = sessions.get(request.get("mcp-session-id") ?? "");
  if (!transport) {
    const id = randomUUID();
    transport = new StreamableHTTPServerTransport(request.path === "/mcp" ? { sessionIdGenerator: () => id } : {});
    sessions.set(id, transport);
    await server().connect(transport);
  }
  await transport.handleRequest(request, response, request.body);
});

const streams = new Map<unknown, SSEServerTransport>();
app.get("/sse", async (_, response) => {
  const transport = new SSEServerTransport("/messages", response);
  streams.set(transport.sessionId, transport);
  await server().connect(transport);
});
app.post("/messages", async (request, response) => {
  const transport = streams.get(request.query.sessionId);
  if (transport) await transport.handlePostMessage(request, response, request.body);
  else response.sendStatus(404);
});

app.listen(Number(port), "127.0.0.1", (error) => {
  if (error) throw error;
  console.log(`listening http://127.0.0.1:${port}`);
});
