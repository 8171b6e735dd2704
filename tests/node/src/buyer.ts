// One purchase by the official TypeScript client. It keeps nothing, so a second run is a buyer that restarted.
//
//   BUYER_KEY=0x… node dist/buyer.js URL IDENTIFIER
//
// Prints the response as one line of JSON, with the nonce that it signed.

import { ExactEvmScheme } from "@x402/evm/exact/client";
import { appendPaymentIdentifierToExtensions } from "@x402/extensions/payment-identifier";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { isHex } from "viem";
import { privateKeyToAccount } from "viem/accounts";

const [url, identifier] = process.argv.slice(2);
const key = process.env.BUYER_KEY;
if (url === undefined || identifier === undefined || !isHex(key)) {
  throw new Error("usage: BUYER_KEY=0x… buyer.js URL IDENTIFIER");
}

let nonce: string | undefined;
const client = new x402Client()
  .register("eip155:*", new ExactEvmScheme(privateKeyToAccount(key)))
  .onBeforePaymentCreation(({ paymentRequired }) => {
    appendPaymentIdentifierToExtensions(paymentRequired.extensions ?? {}, identifier);
    return Promise.resolve();
  })
  .onAfterPaymentCreation(({ paymentPayload }) => {
    nonce = (paymentPayload.payload.authorization as { nonce: string }).nonce;
    return Promise.resolve();
  });

const response = await wrapFetchWithPayment(fetch, client)(url);
const headers = Object.fromEntries(response.headers);
const body = Buffer.from(await response.arrayBuffer()).toString("hex");
console.log(JSON.stringify({ status: response.status, headers, body, nonce }));
