// The official TypeScript client as it comes, with no hook and no identifier.
//
//   BUYER_KEY=0x… node dist/stock-buyer.js STEPS
//
// STEPS is JSON: a list of steps, each a list of requests that are made at once. Prints a line of JSON for each.

import { ExactEvmScheme } from "@x402/evm/exact/client";
import { ExactEvmSchemeV1 } from "@x402/evm/exact/v1/client";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { isHex } from "viem";
import { privateKeyToAccount } from "viem/accounts";

interface Order {
  url: string;
  headers: Record<string, string>;
  seconds: number;
}

const [steps] = process.argv.slice(2);
const key = process.env.BUYER_KEY;
if (steps === undefined || !isHex(key)) {
  throw new Error("usage: BUYER_KEY=0x… stock-buyer.js STEPS");
}
const account = privateKeyToAccount(key);
const client = new x402Client()
  .register("eip155:*", new ExactEvmScheme(account))
  .registerV1("base-sepolia", new ExactEvmSchemeV1(account));

async function buy({ url, headers, seconds }: Order): Promise<object | null> {
  // The signal is given to each fetch itself, since a copied request can lose its own to the garbage collector.
  const signal = AbortSignal.timeout(seconds * 1000);
  const paidFetch = wrapFetchWithPayment((input, init) => fetch(input, { ...init, signal }), client);
  try {
    const response = await paidFetch(url, { headers });
    const body = Buffer.from(await response.arrayBuffer()).toString("hex");
    return { status: response.status, headers: Object.fromEntries(response.headers), body };
  } catch (error) {
    console.error(error);
    return null;
  }
}

for (const step of JSON.parse(steps) as Order[][]) {
  for (const report of await Promise.all(step.map(buy))) {
    console.log(JSON.stringify(report));
  }
}
