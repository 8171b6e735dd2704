// The TypeScript buyer that docs/buyers.md shows, between the two marks.
//
//   BUYER_KEY=0x… node dist/keep-identifier.js URL FILE

// docs: start
import { existsSync, readFileSync, writeFileSync } from "node:fs";

import { ExactEvmScheme } from "@x402/evm/exact/client";
import { appendPaymentIdentifierToExtensions, generatePaymentId } from "@x402/extensions/payment-identifier";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { privateKeyToAccount } from "viem/accounts";

/** Buys `url` under the identifier in `file`, which belongs to this one purchase. */
async function buy(url: string, file: string, key: `0x${string}`): Promise<Response> {
  if (!existsSync(file)) {
    writeFileSync(file, generatePaymentId(), { flag: "wx", mode: 0o600, flush: true });
  }
  const identifier = readFileSync(file, "utf8");

  const client = new x402Client()
    .register("eip155:*", new ExactEvmScheme(privateKeyToAccount(key)))
    .onBeforePaymentCreation(({ paymentRequired }) => {
      appendPaymentIdentifierToExtensions(paymentRequired.extensions ?? {}, identifier);
      return Promise.resolve();
    });
  return wrapFetchWithPayment(fetch, client)(url, { redirect: "manual" });
}
// docs: end

const [url = "", file = ""] = process.argv.slice(2);
const response = await buy(url, file, process.env.BUYER_KEY as `0x${string}`);
console.log(response.status, Buffer.from(await response.arrayBuffer()).toString("hex"));
