// The mppx client as it comes, for any number of wallets.
//
//   node dist/mpp-buyer.js
//
// It takes an order as JSON in a POST, makes one call of the client's `fetch`, and answers with what that gave. The header
// `x-test-credentials` lists the credentials that the client sent, and status 599 says that no answer came.

import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

import { evm, Mppx } from "mppx/client";
import { Receipt } from "mppx";
import type { Hex } from "viem";
import { privateKeyToAccount } from "viem/accounts";

interface Order {
  key: Hex;
  url: string;
  headers: [string, string][];
  body: string | null;
}

async function buy(request: IncomingMessage, answer: ServerResponse): Promise<void> {
  const { key, url, headers, body } = (await json(request)) as Order;
  const credentials: string[] = [];
  // A test ends an order, as a timeout would, by hanging up.
  const ending = new AbortController();
  answer.on("close", () => {
    if (!answer.writableEnded) ending.abort();
  });
  const client = Mppx.create({
    methods: [evm.charge({ account: privateKeyToAccount(key), authorization: { name: "USDC", version: "2" } })],
    polyfill: false,
    fetch: (input, init) => {
      const credential = new Headers(init?.headers ?? (input instanceof Request ? input.headers : [])).get("authorization");
      if (credential !== null) credentials.push(credential);
      return fetch(input, { ...init, signal: ending.signal });
    },
  });
  try {
    const response = await client.fetch(url, { headers, ...(body !== null && { method: "POST", body }) });
    const content = Buffer.from(await response.arrayBuffer());
    const own = [...response.headers].filter(([name]) => !["connection", "transfer-encoding"].includes(name));
    if (response.headers.has("payment-receipt")) own.push(["x-test-reference", Receipt.fromResponse(response).reference]);
    answer.writeHead(response.status, { ...Object.fromEntries(own), "x-test-credentials": credentials.join(",") });
    answer.end(content);
  } catch (error) {
    answer.writeHead(599).end(String(error));
  }
}

// An abort also fails the copies that the client keeps of its request, and nothing waits for those.
process.on("unhandledRejection", (error) => {
  if (!(error instanceof DOMException && error.name === "AbortError")) throw error;
});

const server = createServer((request, answer) => void buy(request, answer));
server.listen(0, "127.0.0.1", () => {
  console.log(`listening http://127.0.0.1:${(server.address() as AddressInfo).port}`);
});
