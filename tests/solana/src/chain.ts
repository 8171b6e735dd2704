// LiteSVM, with a history of what it ran.

import { randomBytes } from "node:crypto";
import {
  type Address,
  address,
  getAddressDecoder,
  getAddressEncoder,
  getCompiledTransactionMessageDecoder,
  getSignatureFromTransaction,
  getTransactionDecoder,
  lamports,
} from "@solana/kit";
import {
  AccountState,
  findAssociatedTokenPda,
  getMintEncoder,
  getTokenEncoder,
  TOKEN_2022_PROGRAM_ADDRESS,
} from "@solana-program/token-2022";
import { FailedTransactionMetadata, LiteSVM } from "litesvm";
import { base58, blockAtOrBefore, Slots } from "./slots.js";

export const NETWORK = "solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1";
export const SYSTEM = address("11111111111111111111111111111111");
export const SELLER = address("9hSR6S7WPtxmTojgo6GG3k4yDPecgJY292j7xrsUGWBu");
export const DECIMALS = 6;
/** Each mint, and its program. */
export const MINTS = new Map<Address, Address>([
  [address("4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU"), address("TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA")],
  [address("CXk2AMBfi3TwaEL2468s6zP8xq9NxTXjp9gjMgzeUynM"), TOKEN_2022_PROGRAM_ADDRESS],
]);

export interface Balance {
  account: Address;
  mint: Address;
  owner: Address;
  amount: bigint;
}

export interface Entry {
  signature: string;
  slot: number;
  err: unknown;
  accounts: readonly Address[];
  /** How many of the accounts signed. */
  signers: number;
  before: Balance[];
  after: Balance[];
}

export async function tokenAccount(owner: Address, mint: Address): Promise<Address> {
  return (await findAssociatedTokenPda({ owner, mint, tokenProgram: MINTS.get(mint) ?? SYSTEM }))[0];
}

export function addressBytes(account: Address): Buffer {
  return Buffer.from(getAddressEncoder().encode(account));
}

export class Chain {
  readonly slots = new Slots();
  /** Oldest first. */
  readonly history: Entry[] = [];
  private readonly svm = new LiteSVM().withBlockhashCheck(false).withTransactionHistory(0n);
  private readonly tokenAccounts = new Map<Address, Omit<Balance, "amount">>();
  private readonly processed = new Set<string>();

  static async start(feePayer: Address): Promise<Chain> {
    const chain = new Chain();
    chain.svm.warpToSlot(BigInt(chain.slots.tip));
    chain.giveLamports(feePayer);
    chain.note([feePayer], chain.slots.tip - 5000);
    const mint = { mintAuthority: null, freezeAuthority: null, extensions: null, isInitialized: true };
    const data = Buffer.from(getMintEncoder().encode({ ...mint, supply: 10n ** 15n, decimals: DECIMALS }));
    MINTS.forEach((program, account) => chain.setAccount(account, program, data));
    await chain.fund(SELLER, 0n);
    return chain;
  }

  /** Sets both of an owner's balances, and returns its token accounts. */
  async fund(owner: Address, amount: bigint): Promise<Address[]> {
    const accounts = [];
    const unused = { delegate: null, isNative: null, delegatedAmount: 0, closeAuthority: null, extensions: null };
    for (const [mint, program] of MINTS) {
      const account = await tokenAccount(owner, mint);
      const data = getTokenEncoder().encode({ ...unused, mint, owner, amount, state: AccountState.Initialized });
      this.setAccount(account, program, Buffer.from(data));
      this.tokenAccounts.set(account, { account, mint, owner });
      accounts.push(account);
    }
    return accounts;
  }

  giveLamports(owner: Address): void {
    this.setAccount(owner, SYSTEM, Buffer.alloc(0));
  }

  /** Lists some other transaction in the history of `accounts`. */
  note(accounts: Address[], slot: number): void {
    const signature = base58(randomBytes(64));
    const place = this.history.findLastIndex((entry) => entry.slot <= slot) + 1;
    const rest = { err: null, signers: 0, before: [], after: [] };
    this.history.splice(place, 0, { signature, slot: blockAtOrBefore(slot), accounts, ...rest });
  }

  createAccount(program: Address, data: Buffer): Address {
    const account = getAddressDecoder().decode(randomBytes(32));
    this.setAccount(account, program, data);
    return account;
  }

  account(account: Address): { owner: string; data: Buffer } | undefined {
    const found = this.svm.getAccount(account);
    return found.exists ? { owner: found.programAddress, data: Buffer.from(found.data) } : undefined;
  }

  /** The same, with a token account's amount as it was at the end of `slot`. */
  accountAt(account: Address, slot: number): { owner: string; data: Buffer } | undefined {
    const found = this.account(account);
    const later = this.history.filter((entry) => entry.slot > slot).flatMap((entry) => entry.before);
    const then = later.find((balance) => balance.account === account);
    if (then !== undefined) found?.data.writeBigUInt64LE(then.amount, 64);
    return found;
  }

  /** The error that a transaction would meet, with its signatures unchecked. */
  simulate(wire: string): unknown {
    const { transaction, refusal } = this.read(wire);
    return refusal ?? errorOf(this.svm.withSigverify(false).simulateTransaction(transaction));
  }

  /** Runs a transaction in a new block. One that is too old or has run before is dropped in silence. */
  send(wire: string): string {
    const { transaction, accounts, key, refusal } = this.read(wire);
    const signature = getSignatureFromTransaction(transaction);
    if (refusal === undefined) {
      const before = this.balances();
      const err = errorOf(this.svm.withSigverify(true).sendTransaction(transaction));
      this.processed.add(key);
      const signers = Object.keys(transaction.signatures).length;
      this.history.push({ signature, slot: this.slots.advance(1), err, accounts, signers, before, after: this.balances() });
    }
    return signature;
  }

  transfers(owner: Address): { transaction: string; amount: number }[] {
    const held = (balances: Balance[]): number =>
      balances.reduce((sum, balance) => sum + (balance.owner === owner ? Number(balance.amount) : 0), 0);
    return this.history
      .map((entry) => ({ transaction: entry.signature, amount: held(entry.before) - held(entry.after) }))
      .filter(({ amount }) => amount > 0);
  }

  private read(wire: string): {
    transaction: ReturnType<ReturnType<typeof getTransactionDecoder>["decode"]>;
    accounts: readonly Address[];
    key: string;
    refusal?: string;
  } {
    const transaction = getTransactionDecoder().decode(Buffer.from(wire, "base64"));
    const message = getCompiledTransactionMessageDecoder().decode(transaction.messageBytes);
    const [first] = message.instructions;
    const isDurable = first?.data?.[0] === 4 && message.staticAccounts[first.programAddressIndex] === SYSTEM;
    const read = { transaction, accounts: message.staticAccounts, key: Buffer.from(transaction.messageBytes).toString("hex") };
    if (!isDurable && !this.slots.isValid(message.lifetimeToken, this.slots.tip)) {
      return { ...read, refusal: "BlockhashNotFound" };
    }
    return this.processed.has(read.key) ? { ...read, refusal: "AlreadyProcessed" } : read;
  }

  private balances(): Balance[] {
    const amount = (account: Address): bigint => this.account(account)?.data.readBigUInt64LE(64) ?? 0n;
    return [...this.tokenAccounts].map(([account, balance]) => ({ ...balance, amount: amount(account) }));
  }

  private setAccount(account: Address, programAddress: Address, data: Buffer): void {
    const rest = { lamports: lamports(10n ** 10n), executable: false, space: BigInt(data.length) };
    this.svm.setAccount({ address: account, programAddress, data, ...rest });
  }
}

function errorOf(result: object): unknown {
  return result instanceof FailedTransactionMetadata ? { InstructionError: [0, result.toString()] } : null;
}
