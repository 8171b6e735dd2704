// The official Express paywall, which keeps no record of purchases. Its terms are test-seller's.
//
//   node dist/express-seller.js FACILITATOR_URL
//
// `/paid` declares the payment-identifier extension, which nothing here enforces. `/undeclared` does not.

import { randomUUID } from "node:crypto";
import type { AddressInfo } from "node:net";

import { HTTPFacilitatorClient } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import { declarePaymentIdentifierExtension, PAYMENT_IDENTIFIER } from "@x402/extensions/payment-identifier";
import express from "express";

const url = process.argv[2];
if (url === undefined) {
  throw new Error("usage: express-seller.js FACILITATOR_URL");
}

const network = "eip155:84532";
const accepts = {
  scheme: "exact",
  network,
  payTo: "0x209693Bc6afc0C5328bA36FaF03C514EF312287C",
  price: {
    amount: "1000",
    asset: "0x036CbD53842c5426634e7929541eC2318f3dCF7e",
    extra: { name: "USDC", version: "2" },
  },
  maxTimeoutSeconds: 300,
} as const;
const routes = {
  "GET /paid": { accepts, extensions: { [PAYMENT_IDENTIFIER]: declarePaymentIdentifierExtension(true) } },
  "GET /undeclared": { accepts },
};
const paywall = new x402ResourceServer(new HTTPFacilitatorClient({ url })).register(network, new ExactEvmScheme());

const app = express();
app.use(paymentMiddleware(routes, paywall));
app.get(["/paid", "/undeclared"], (_request, response) => {
  response.send(randomUUID());
});
const server = app.listen(0, "127.0.0.1", () => {
  console.log(`listening http://127.0.0.1:${(server.address() as AddressInfo).port}`);
});
