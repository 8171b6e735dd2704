// A stand-in facilitator. It checks no signature and moves no money: it only counts each nonce once.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import type { AddressInfo } from "node:net";

import express, { type Request } from "express";

export interface Facilitator {
  url: string;
  payments: () => number;
  close: () => void;
}

interface Authorization {
  from: string;
  nonce: string;
}

const network = "eip155:84532";

function authorizationOf(request: Request): Authorization {
  const call = request.body as { paymentPayload: { payload: { authorization: Authorization } } };
  return call.paymentPayload.payload.authorization;
}

/** `beforeAnswer` runs when a payment has been taken, and the seller has yet to hear of it. */
export async function startFacilitator(beforeAnswer: () => Promise<void>): Promise<Facilitator> {
  const spent = new Set<string>();
  const app = express().use(express.json());
  app.get("/supported", (_request, response) => {
    response.json({ kinds: [{ x402Version: 2, scheme: "exact", network }], extensions: [], signers: {} });
  });
  app.post("/verify", (request, response) => {
    const { from, nonce } = authorizationOf(request);
    response.json({ isValid: !spent.has(nonce), payer: from });
  });
  app.post("/settle", async (request, response) => {
    const { from, nonce } = authorizationOf(request);
    const success = !spent.has(nonce);
    spent.add(nonce);
    await beforeAnswer();
    response.json({ success, payer: from, network, transaction: success ? `0x${randomBytes(32).toString("hex")}` : "" });
  });
  const server = app.listen(0, "127.0.0.1");
  await once(server, "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    payments: () => spent.size,
    close: () => server.close().closeAllConnections(),
  };
}
