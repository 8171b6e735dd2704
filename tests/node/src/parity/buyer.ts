// The official TypeScript client, with every EVM scheme and sign-in-with-x. It takes its steps at $ORIGIN, in turn.
//
//   node dist/parity/buyer.js STEPS
//
// STEPS is a list of `Step`, in JSON.

import { AuthCaptureEvmScheme } from "@x402/evm/auth-capture/client";
import { BatchSettlementEvmScheme } from "@x402/evm/batch-settlement/client";
import { ExactEvmScheme } from "@x402/evm/exact/client";
import { UptoEvmScheme } from "@x402/evm/upto/client";
import { appendPaymentIdentifierToExtensions } from "@x402/extensions/payment-identifier";
import { createSIWxClientExtension } from "@x402/extensions/sign-in-with-x";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { privateKeyToAccount } from "viem/accounts";

import { note, notingFetch, setting } from "./journal.js";
import { makeRepeatable } from "./repeatable.js";
import { NETWORK } from "./terms.js";

interface Step {
  method: string;
  path: string;
  headers: Record<string, string>;
  body: string | null;
  /** The byte that the wallet's key repeats. With none, the buyer does not pay. */
  wallet: string | null;
  identifier: string | null;
  follows_redirects: boolean;
  /** An amount to take back out of the channel, in place of a purchase. */
  refund: string | null;
}

makeRepeatable("buyer");
const plainFetch = notingFetch("buyer is answered");
const channels = new Map<string, BatchSettlementEvmScheme>();

async function take(step: Step): Promise<unknown> {
  const { method, headers, body, wallet, identifier, refund } = step;
  const url = setting("ORIGIN") + step.path;
  const init = { method, headers, body, redirect: step.follows_redirects ? "follow" : "manual" } as const;
  if (wallet === null) return plainFetch(url, init);

  const account = privateKeyToAccount(`0x${wallet.repeat(32)}`);
  const channel = channels.get(wallet) ?? new BatchSettlementEvmScheme(account);
  channels.set(wallet, channel);
  if (refund !== null) return channel.refund(url, { amount: refund, fetch: plainFetch });

  const client = new x402Client()
    .register(NETWORK, new ExactEvmScheme(account))
    .register(NETWORK, new UptoEvmScheme(account))
    .register(NETWORK, new AuthCaptureEvmScheme(account))
    .register(NETWORK, channel)
    .registerExtension(createSIWxClientExtension({ signers: [account] }))
    .onBeforePaymentCreation(({ paymentRequired }) => {
      if (identifier !== null) appendPaymentIdentifierToExtensions(paymentRequired.extensions ?? {}, identifier);
      return Promise.resolve();
    });
  return wrapFetchWithPayment(plainFetch, client)(url, init);
}

for (const step of JSON.parse(process.argv[2] ?? "") as Step[]) {
  note("step", { path: step.path });
  await take(step).catch((error: unknown) => note("buyer fails", { error: String(error) }));
}
