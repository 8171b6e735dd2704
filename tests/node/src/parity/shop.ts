// What the Express and Hono sellers share: the paid routes, the schemes, and the jobs that belong to no request.

import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";

import { HTTPFacilitatorClient, type RouteConfig, x402HTTPResourceServer, x402ResourceServer } from "@x402/core/server";
import { AuthCaptureEvmScheme } from "@x402/evm/auth-capture/server";
import { BatchSettlementEvmScheme } from "@x402/evm/batch-settlement/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { UptoEvmScheme } from "@x402/evm/upto/server";
import { bazaarResourceServerExtension, declareDiscoveryExtension, withBazaar } from "@x402/extensions/bazaar";
import { declarePaymentIdentifierExtension, PAYMENT_IDENTIFIER } from "@x402/extensions/payment-identifier";
import {
  createSIWxResourceServerExtension,
  declareSIWxExtension,
  InMemorySIWxStorage,
} from "@x402/extensions/sign-in-with-x";

import { noteRequest, notingFetch, setting } from "./journal.js";
import { makeRepeatable } from "./repeatable.js";
import { NETWORK, SELLER } from "./terms.js";

const [url, port] = process.argv.slice(2);
if (url === undefined || port === undefined) throw new Error("the arguments are FACILITATOR_URL PORT");
makeRepeatable("seller");
globalThis.fetch = notingFetch("paywall is answered");

export const GOODS = { weather: "fair" };

function paid(scheme: string, extra: Record<string, unknown> = {}): RouteConfig {
  return { accepts: { scheme, network: NETWORK, payTo: SELLER, price: "$0.001", maxTimeoutSeconds: 3600, extra } };
}

const fee = { feeRecipient: SELLER, minFeeBps: 0, maxFeeBps: 0 };
const hold = { ...fee, captureDeadlineSeconds: 7200, refundDeadlineSeconds: 9000 };
const routes = {
  "/exact/*": paid("exact"),
  "/upfront/*": paid("exact", { paymentFlow: "upfront" }),
  "/permit/*": paid("exact", { assetTransferMethod: "permit2" }),
  "/upto/*": paid("upto"),
  "/batch/*": paid("batch-settlement"),
  "/escrow/*": paid("auth-capture", hold),
  "/deferred/*": paid("auth-capture", { ...hold, captureMode: "deferred" }),
  "/charge/*": paid("auth-capture", { ...hold, paymentFlow: "authorization" }),
  "/named/*": { ...paid("exact"), extensions: { [PAYMENT_IDENTIFIER]: declarePaymentIdentifierExtension(true) } },
  "/members/*": { ...paid("exact"), extensions: declareSIWxExtension() },
  "GET /listed/goods": { ...paid("exact"), extensions: declareDiscoveryExtension({ output: { example: GOODS } }) },
};

const facilitator = withBazaar(new HTTPFacilitatorClient({ url }));
const [batch, escrow] = [new BatchSettlementEvmScheme(SELLER), new AuthCaptureEvmScheme()];
const signIn = createSIWxResourceServerExtension({ storage: new InMemorySIWxStorage(), origin: setting("ORIGIN") });
const server = new x402ResourceServer(facilitator)
  .register(NETWORK, new ExactEvmScheme())
  .register(NETWORK, new UptoEvmScheme())
  .register(NETWORK, batch)
  .register(NETWORK, escrow)
  .registerExtension(bazaarResourceServerExtension)
  .registerExtension(signIn);

/** It has asked the facilitator what it supports, so that call cannot overlap the first request. */
export const paywall = new x402HTTPResourceServer(server, routes);
await paywall.initialize();

const channels = batch.createChannelManager(facilitator, NETWORK);
const holds = escrow.createLifecycleManager(facilitator);

async function latestHold(): Promise<`0x${string}`> {
  const latest = (await holds.listAuthorizedPayments()).at(-1);
  if (latest === undefined) throw new Error("nothing is held");
  return latest.paymentInfoHash;
}

const jobs: Record<string, () => Promise<object>> = {
  claim: () => channels.claim(),
  settle: () => channels.settle(),
  close: () => channels.refund(),
  capture: async () => holds.capture(await latestHold()),
  void: async () => holds.voidPayment(await latestHold()),
  refund: async () => holds.refund(await latestHold(), { amount: "300" }),
  discover: () => facilitator.extensions.bazaar.listResources({ type: "http", limit: 5 }),
};

export function runJob(name: string): Promise<object> {
  return jobs[name]?.() ?? Promise.reject(new Error(`no job is called ${name}`));
}

/** The headers by which an app lets a page of any origin pay it. */
export function corsHeaders(origin: string): Record<string, string> {
  return {
    "access-control-allow-origin": origin,
    "access-control-allow-headers": "payment-signature, access-control-expose-headers",
    "access-control-expose-headers": "payment-required, payment-response",
    vary: "origin",
  };
}

export function serve(app: RequestListener): void {
  const listener = createServer((request, response) => {
    noteRequest("app is asked", request);
    app(request, response);
  });
  listener.keepAliveTimeout = 0;
  listener.listen(Number(port), "127.0.0.1", () => {
    console.log(`listening http://127.0.0.1:${(listener.address() as AddressInfo).port}`);
  });
}
