// The official facilitator code behind HTTP, settling on a local chain, with faults that a test can inject.
//
//   node dist/facilitator.js RPC_URL ACCOUNT
//
// The chain signs for ACCOUNT. Besides /supported, /verify and /settle there are:
//   POST /faults            a list of faults, each used up by one later call to /settle
//   POST /receipt-timeout   milliseconds to wait for a block before answering `settlement_pending`
//   POST /release           lets every held call go on
//   GET  /calls             counts of calls

import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { x402Facilitator } from "@x402/core/facilitator";
import type { Network, PaymentPayload, PaymentRequirements, SettleResponse } from "@x402/core/types";
import type { FacilitatorEvmSigner } from "@x402/evm";
import { ExactEvmScheme } from "@x402/evm/exact/facilitator";
import { ExactEvmSchemeV1 } from "@x402/evm/exact/v1/facilitator";
import { UptoEvmScheme } from "@x402/evm/upto/facilitator";
import {
  createTestClient,
  createWalletClient,
  getAddress,
  type Hash,
  http,
  publicActions,
  type TransactionReceipt,
  type VerifyTypedDataActionParameters,
  WaitForTransactionReceiptTimeoutError,
} from "viem";

type Fault = "drop_request" | "hold_request" | "drop_answer" | "hold_answer";

interface PaymentRequest {
  paymentPayload: PaymentPayload;
  paymentRequirements: PaymentRequirements;
}

const [rpcUrl, account] = process.argv.slice(2);
if (rpcUrl === undefined || account === undefined) {
  throw new Error("usage: facilitator.js RPC_URL ACCOUNT");
}

const HANG_UP = Symbol("close the connection without an answer");
const faults: Fault[] = [];
const held: (() => void)[] = [];
const calls = { verify: 0, settle: 0 };
let receiptTimeoutMs = 60_000;

const chain = createWalletClient({
  account: getAddress(account),
  transport: http(rpcUrl, { retryCount: 0, timeout: 60_000 }),
  cacheTime: 0,
}).extend(publicActions);

const miner = createTestClient({ mode: "anvil", transport: http(rpcUrl, { retryCount: 0 }) });

let lastSend: Promise<unknown> = Promise.resolve();

/**
 * The chain picks each nonce, from its pool and its last block. So where it mines each transaction at once, a send waits
 * until the one before has left the pool for a block.
 */
function inTurn(send: () => Promise<Hash>): Promise<Hash> {
  const sent = lastSend.then(send);
  lastSend = sent.then(async (hash) => (await miner.getAutomine()) && receiptOf(hash)).catch(() => undefined);
  return sent;
}

/** viem's own wait looks again only at a new block, and this chain makes none until somebody sends. */
async function receiptOf(hash: Hash): Promise<TransactionReceipt> {
  const deadline = Date.now() + receiptTimeoutMs;
  do {
    const receipt = await chain.getTransactionReceipt({ hash }).catch(() => undefined);
    if (receipt !== undefined) return receipt;
    await sleep(25);
  } while (Date.now() < deadline);
  throw new WaitForTransactionReceiptTimeoutError({ hash });
}

const signer: FacilitatorEvmSigner = {
  getAddresses: () => [chain.account.address],
  getCode: (args) => chain.getCode(args),
  readContract: (args) => chain.readContract(args),
  verifyTypedData: (args) => chain.verifyTypedData(args as VerifyTypedDataActionParameters),
  writeContract: (args) => inTurn(() => chain.writeContract({ ...args, chain: null })),
  sendTransaction: (args) => inTurn(() => chain.sendTransaction({ ...args, chain: null })),
  waitForTransactionReceipt: ({ hash }) => receiptOf(hash),
};

const network = `eip155:${await chain.getChainId()}` as const;
const facilitator = new x402Facilitator()
  .register(network, new ExactEvmScheme(signer))
  .register(network, new UptoEvmScheme(signer))
  .registerV1("base-sepolia" as Network, new ExactEvmSchemeV1(signer));

function hold(): Promise<void> {
  return new Promise((release) => held.push(release));
}

async function settle(request: PaymentRequest): Promise<SettleResponse | typeof HANG_UP> {
  calls.settle += 1;
  const fault = faults.shift();
  if (fault === "drop_request") return HANG_UP;
  if (fault === "hold_request") await hold();
  const answer = await facilitator.settle(request.paymentPayload, request.paymentRequirements);
  if (fault === "drop_answer") return HANG_UP;
  if (fault === "hold_answer") await hold();
  return answer;
}

async function answer(request: IncomingMessage): Promise<unknown> {
  switch (`${request.method} ${request.url}`) {
    case "GET /supported": {
      // A v1 paywall does not ask.
      const supported = facilitator.getSupported();
      return { ...supported, kinds: supported.kinds.filter((kind) => kind.x402Version === 2) };
    }
    case "POST /verify": {
      const { paymentPayload, paymentRequirements } = (await json(request)) as PaymentRequest;
      calls.verify += 1;
      return facilitator.verify(paymentPayload, paymentRequirements);
    }
    case "POST /settle":
      return settle((await json(request)) as PaymentRequest);
    case "POST /faults":
      return faults.push(...((await json(request)) as Fault[]));
    case "POST /receipt-timeout":
      return (receiptTimeoutMs = (await json(request)) as number);
    case "POST /release":
      held.splice(0).forEach((release) => release());
      return null;
    case "GET /calls":
      return { ...calls, held: held.length };
    default:
      throw new Error(`no route for ${request.method} ${request.url}`);
  }
}

const server = createServer((request, response) => {
  const send = (status: number, body: unknown): void => {
    // A connection that is never reused cannot be closed under a caller, which would be a fault nobody injected.
    response.writeHead(status, { "content-type": "application/json", connection: "close" }).end(JSON.stringify(body));
  };
  answer(request).then(
    (body) => (body === HANG_UP ? response.destroy() : send(200, body)),
    (error: unknown) => send(500, { error: String(error) }),
  );
});
server.listen(0, "127.0.0.1", () => {
  console.log(`listening http://127.0.0.1:${(server.address() as AddressInfo).port}`);
});
