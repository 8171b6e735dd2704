// The official MCP client, with payments signed by the official x402 client.
//
//   BUYER_KEY=0x… node dist/mcp-buyer.js URL
//
// A URL that ends in `/sse` takes the older transport. Each connection to the address that it prints brings the JSON of
// one order, and gets the tool's result, or nothing if the client threw.

import { type AddressInfo, createServer } from "node:net";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import type { CallToolResult } from "@modelcontextprotocol/sdk/types.js";
import { x402Client } from "@x402/core/client";
import type { PaymentRequired } from "@x402/core/types";
import { ExactEvmScheme } from "@x402/evm/exact/client";
import { isHex } from "viem";
import { privateKeyToAccount } from "viem/accounts";

interface Order {
  city: string;
  identifier: string | null;
  timeout_ms: number | null;
  in_base64: boolean;
}

const [url] = process.argv.slice(2);
const key = process.env.BUYER_KEY;
if (url === undefined || !isHex(key)) {
  throw new Error("usage: BUYER_KEY=0x… mcp-buyer.js URL");
}
const payer = new x402Client().register("eip155:*", new ExactEvmScheme(privateKeyToAccount(key)));
const client = new Client({ name: "buyer", version: "1" });
const Transport = url.endsWith("/sse") ? SSEClientTransport : StreamableHTTPClientTransport;
await client.connect(new Transport(new URL(url)));
// From now on it checks results against the tools' output schemas.
await client.listTools();

async function buy({ city, identifier, timeout_ms, in_base64 }: Order): Promise<unknown> {
  const call = { name: "quote", arguments: { city } };
  const [challenge] = ((await client.callTool(call)) as CallToolResult).content;
  if (challenge?.type !== "text") throw new Error("no challenge came");
  const payment = await payer.createPaymentPayload(JSON.parse(challenge.text) as PaymentRequired);
  if (identifier !== null) payment.extensions = { "payment-identifier": { info: { required: false, id: identifier } } };
  const _meta = { "x402/payment": in_base64 ? btoa(JSON.stringify(payment)) : payment };
  return client.callTool({ ...call, _meta }, undefined, timeout_ms === null ? {} : { timeout: timeout_ms });
}

const orders = createServer({ allowHalfOpen: true }, (socket) => {
  let order = "";
  socket.setEncoding("utf8").on("error", console.error);
  socket.on("data", (chunk: string) => (order += chunk));
  socket.on("end", () => {
    void buy(JSON.parse(order) as Order)
      .then((result) => socket.write(JSON.stringify(result)), console.error)
      .finally(() => socket.end());
  });
});
orders.listen(0, "127.0.0.1", () => {
  console.log(`listening 127.0.0.1:${String((orders.address() as AddressInfo).port)}`);
});
