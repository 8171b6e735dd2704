// A node's JSON-RPC, after the behaviour of Agave's, and the ways in which a node can be bad.

import type { Address } from "@solana/kit";
import type { Balance, Chain, Entry } from "./chain.js";
import { blockAtOrBefore, finalSlot, hasBlock, height } from "./slots.js";

export interface Flaws {
  /** It has no later slot than this. */
  stuckAt?: number;
  /** It has no earlier slot than this, and says so only when it is asked for a block. */
  prunedBefore?: number;
  /** Its archive fails, which shows as `null`. */
  losesTransactions?: boolean;
  /** Its histories leave these transactions out. */
  omits?: string[];
  /** It fails when it is asked for the history before this transaction. */
  failsBefore?: string;
  /** Its clock is out by this many seconds. */
  clockAhead?: number;
  genesisHash?: string;
  /** The most entries in a page of history. */
  pageSize?: number;
  /** It answers this many calls, then refuses one for its rate limit, and so on. */
  answersInARow?: number;
  /** The answer to give in place of the real one. */
  answer?: unknown;
  /** It is a load balancer. These methods reach the bad node, and all others a good one. */
  only?: string[];
}

export interface Call {
  id: unknown;
  method: string;
  params?: unknown[];
}

interface Config {
  commitment?: string;
  minContextSlot?: number;
  before?: string;
}

export class RateLimit extends Error {}

class RpcError extends Error {
  constructor(
    readonly code: number,
    message: string,
  ) {
    super(message);
  }
}

export class Node {
  readonly calls: string[] = [];

  constructor(
    private readonly chain: Chain,
    private readonly flaws: Flaws,
  ) {}

  answer({ id, method, params = [] }: Call): unknown {
    const flaws = this.flaws.only?.includes(method) === false ? {} : this.flaws;
    const count = this.calls.push(method);
    if (flaws.answersInARow !== undefined && count % (flaws.answersInARow + 1) === 0) throw new RateLimit();
    if (flaws.answer !== undefined) return flaws.answer;
    try {
      return { jsonrpc: "2.0", id, result: new View(this.chain, flaws).answer(method, params) };
    } catch (error) {
      if (!(error instanceof RpcError)) throw error;
      return { jsonrpc: "2.0", id, error: { code: error.code, message: error.message } };
    }
  }
}

/** The chain as one node has it, for one call. */
class View {
  private readonly tip: number;
  private readonly first: number;

  constructor(
    private readonly chain: Chain,
    private readonly flaws: Flaws,
  ) {
    this.tip = blockAtOrBefore(Math.min(chain.slots.tip, flaws.stuckAt ?? Infinity));
    this.first = flaws.prunedBefore ?? 0;
  }

  answer(method: string, params: unknown[]): unknown {
    const { chain } = this;
    const [subject] = params;
    const config = (params.find((it) => typeof it === "object" && !Array.isArray(it)) ?? {}) as Config;
    const slot = (config.commitment ?? "finalized") === "finalized" ? finalSlot(this.tip) : this.tip;
    if (slot < (config.minContextSlot ?? 0)) throw new RpcError(-32016, "Minimum context slot has not been reached");
    const at = (value: unknown): object => ({ context: { slot }, value });
    switch (method) {
      case "getGenesisHash":
        return this.flaws.genesisHash ?? "EtWTRABZaYq6iMfeYKouRu166VU2xqa1wcaWoxPkrZBG";
      case "getFirstAvailableBlock":
        return this.first;
      case "getLatestBlockhash":
        return at({ blockhash: chain.slots.hash(slot), lastValidBlockHeight: height(slot) + 150 });
      case "isBlockhashValid":
        return at(chain.slots.isValid(subject as string, slot));
      case "getAccountInfo": {
        const account = chain.accountAt(subject as Address, slot);
        const rest = { lamports: 1, executable: false, rentEpoch: 0, space: account?.data.length };
        return at(account ? { ...rest, owner: account.owner, data: [account.data.toString("base64"), "base64"] } : null);
      }
      case "simulateTransaction":
        return at({ err: chain.simulate(subject as string), logs: [] });
      case "sendTransaction":
        return chain.send(subject as string);
      case "getSignatureStatuses":
        return at((subject as string[]).map((id) => this.find(id)).map((entry) => entry && this.status(entry)));
      case "getTransaction": {
        const entry = this.find(subject as string);
        if (entry === null) return null;
        const message = { accountKeys: entry.accounts, header: { numRequiredSignatures: entry.signers } };
        return { slot: entry.slot, blockTime: this.time(entry.slot), meta: meta(entry), transaction: { message } };
      }
      case "getSignaturesForAddress":
        return this.page(subject as Address, slot, config.before);
      case "getBlocks": {
        const [from, to] = [Math.max(subject as number, this.first), Math.min(params[1] as number, slot)];
        return Array.from({ length: Math.max(0, to - from + 1) }, (_, index) => from + index).filter(hasBlock);
      }
      case "getBlock":
        return this.block(subject as number, slot);
      case "getBlockTime":
        return this.block(subject as number, this.tip).blockTime;
      default:
        throw new RpcError(-32601, "Method not found");
    }
  }

  private entries(last: number): Entry[] {
    return this.chain.history.filter((entry) => this.first <= entry.slot && entry.slot <= last);
  }

  private find(id: string): Entry | null {
    return this.entries(this.tip).find((entry) => entry.signature === id && !this.flaws.losesTransactions) ?? null;
  }

  private status({ slot, err }: Entry): object {
    return { slot, err, confirmationStatus: slot <= finalSlot(this.tip) ? "finalized" : "confirmed" };
  }

  private time(slot: number): number {
    return this.chain.slots.time(slot) + (this.flaws.clockAhead ?? 0);
  }

  /** It is empty, with no error, if the node does not have `before`. */
  private page(account: Address, last: number, before?: string): object[] {
    if (before !== undefined && before === this.flaws.failsBefore) throw new RpcError(-32603, "Internal error");
    const entries = this.entries(last);
    const end = before === undefined ? entries.length : entries.findIndex((entry) => entry.signature === before);
    return entries
      .filter((entry, index) => index < end && entry.accounts.includes(account))
      .filter((entry) => this.flaws.omits?.includes(entry.signature) !== true)
      .reverse()
      .slice(0, this.flaws.pageSize ?? 1000)
      .map((entry) => ({ ...this.status(entry), signature: entry.signature, blockTime: this.time(entry.slot) }));
  }

  private block(slot: number, last: number): Record<string, unknown> {
    if (slot < this.first) throw new RpcError(-32001, `Block ${slot} cleaned up, does not exist on node`);
    if (slot > last) throw new RpcError(-32004, `Block not available for slot ${slot}`);
    if (!hasBlock(slot)) throw new RpcError(-32007, `Slot ${slot} was skipped`);
    const parentSlot = blockAtOrBefore(slot - 1);
    const [blockhash, previousBlockhash] = [slot, parentSlot].map((it) => this.chain.slots.hash(it));
    return { blockhash, previousBlockhash, parentSlot, blockTime: this.time(slot), blockHeight: height(slot) };
  }
}

function meta({ err, accounts, before, after }: Entry): object {
  const balance = ({ account, mint, owner, amount }: Balance): object => ({
    accountIndex: accounts.includes(account) ? accounts.indexOf(account) : undefined,
    mint,
    owner,
    uiTokenAmount: { amount: String(amount) },
  });
  return { err, preTokenBalances: before.map(balance), postTokenBalances: after.map(balance) };
}
