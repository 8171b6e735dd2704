// Solana clusters on LiteSVM, each with its nodes, facilitator and wallets. It ends when its standard input does.
//
// A request for /NAME/ROUTE goes to the cluster of that name, which is made if it is new.

import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { type Address, createKeyPairSignerFromPrivateKeyBytes, generateKeyPairSigner, type KeyPairSigner } from "@solana/kit";
import type { PaymentRequirements } from "@x402/core/types";
import { Buyer, type Form } from "./buyer.js";
import { Chain, NETWORK } from "./chain.js";
import { Facilitator, type Fault, HANG_UP, type PaymentRequest } from "./facilitator.js";
import { type Call, type Flaws, Node, RateLimit } from "./node.js";
import { type Sending, sendTokens } from "./sending.js";

type Routes = Record<string, (body: never, argument: number) => unknown>;

const feePayer = await createKeyPairSignerFromPrivateKeyBytes(Buffer.alloc(32, 1));
const clusters = new Map<string, Promise<Routes>>();

async function startCluster(rpcUrl: string): Promise<Routes> {
  const chain = await Chain.start(feePayer.address);
  const nodes = [new Node(chain, {})];
  const facilitator = new Facilitator(feePayer, rpcUrl);
  const buyers = new Map<Address, Buyer>();
  const signers = new Map<Address, KeyPairSigner>([[feePayer.address, feePayer]]);
  return {
    rpc: (call: Call, node) => nodes[node]?.answer(call),
    node: (flaws: Flaws) => nodes.push(new Node(chain, flaws)) - 1,
    calls: ({ node, method }: { node: number; method: string }) => nodes[node]?.calls.filter((it) => it === method).length,
    pace: (seconds: number) => (chain.slots.slotSeconds = seconds),
    advance: (slots: number) => chain.slots.advance(slots),
    transfers: (wallet: Address) => chain.transfers(wallet),

    supported: () => facilitator.official.getSupported(),
    verify: (it: PaymentRequest) => facilitator.official.verify(it.paymentPayload, it.paymentRequirements),
    settle: (request: PaymentRequest) => facilitator.settle(request),
    settles: () => facilitator.settles,
    fault: (fault: Fault) => facilitator.faults.push(fault),
    held: () => facilitator.held.length,
    release: () => facilitator.held.splice(0).map((release) => release()),
    submit: async (wire: string) => chain.send(await facilitator.signer.signTransaction(wire, feePayer.address, NETWORK)),

    wallet: async ({ hasHistory }: { hasHistory: boolean }) => {
      const signer = await generateKeyPairSigner();
      const accounts = await chain.fund(signer.address, 1_000_000n);
      if (hasHistory) chain.note(accounts, chain.slots.tip - 2000);
      buyers.set(signer.address, new Buyer(chain, signer, rpcUrl));
      signers.set(signer.address, signer);
      return signer.address;
    },
    send: (sending: Sending) => sendTokens(chain, signers, sending),
    empty: (wallet: Address) => chain.fund(wallet, 0n),
    // Lists many later transactions of the wallet, ten to a slot.
    busy: async ({ wallet, count }: { wallet: Address; count: number }) => {
      const accounts = await chain.fund(wallet, 1_000_000n);
      for (let index = 0; index < count; index += 1) chain.note(accounts, chain.slots.advance(index % 10 === 0 ? 1 : 0));
    },
    sign: ({ wallet, url }: { wallet: Address; url: string }) => buyers.get(wallet)?.sign(url),
    buy: ({ wallet, url }: { wallet: Address; url: string }) => buyers.get(wallet)?.buy(url),
    build: (it: { wallet: Address; terms: PaymentRequirements; form: Form }) => buyers.get(it.wallet)?.build(it.terms, it.form),
  };
}

function origin(): string {
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

async function answer(request: IncomingMessage): Promise<unknown> {
  const [, name = "", path = "", argument] = (request.url ?? "").split("/");
  const cluster = clusters.get(name) ?? startCluster(`${origin()}/${name}/rpc/0`);
  clusters.set(name, cluster);
  const route = (await cluster)[path];
  if (route === undefined) throw new Error(`no route for ${request.url}`);
  return route((request.method === "POST" ? await json(request) : null) as never, Number(argument));
}

const server = createServer((request, response) => {
  const send = (status: number, body: unknown): void => {
    // A connection that is never reused cannot be closed under a caller, which would be a fault nobody injected.
    response.writeHead(status, { "content-type": "application/json", connection: "close" }).end(JSON.stringify(body ?? null));
  };
  answer(request).then(
    (body) => (body === HANG_UP ? response.destroy() : send(200, body)),
    (error: unknown) => send(error instanceof RateLimit ? 429 : 500, { error: String(error) }),
  );
});
server.listen(0, "127.0.0.1", () => console.log(`listening ${origin()}`));

// The facilitator logs each fault that a test injects.
console.error = () => undefined;
process.stdin.on("end", () => process.exit()).resume();
