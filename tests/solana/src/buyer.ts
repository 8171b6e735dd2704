// A wallet that pays with the official client, or builds the forms of transaction that this client never does.

import { randomBytes } from "node:crypto";
import {
  AccountRole,
  type Address,
  address,
  appendTransactionMessageInstructions,
  blockhash,
  compressTransactionMessageUsingAddressLookupTables,
  createTransactionMessage,
  getBase64EncodedWireTransaction,
  type Instruction,
  type KeyPairSigner,
  partiallySignTransactionMessageWithSigners,
  setTransactionMessageFeePayer,
  setTransactionMessageLifetimeUsingBlockhash,
} from "@solana/kit";
import { getTransferCheckedInstruction, getTransferInstruction } from "@solana-program/token-2022";
import { decodePaymentRequiredHeader } from "@x402/core/http";
import type { PaymentPayload, PaymentRequirements } from "@x402/core/types";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { ExactSvmScheme } from "@x402/svm/exact/client";
import { addressBytes, type Chain, DECIMALS, MINTS, NETWORK, SYSTEM, tokenAccount } from "./chain.js";
import { base58 } from "./slots.js";

export type Form =
  | "official"
  | "legacy"
  /** The mint and both token accounts are in a lookup table. */
  | "lookup"
  /** The message shows no `TransferChecked`, as a smart wallet's does not. */
  | "hidden"
  | "durable"
  /** No block has its blockhash. */
  | "forked";

export const MEMO = address("MemoSq4gqABAXKb96qnH8TysNcWxMyWCqXgDLGmfcHr");
const COMPUTE_BUDGET = address("ComputeBudget111111111111111111111111111111");
const LOOKUP_TABLES = address("AddressLookupTab1e1111111111111111111111111");
const RECENT_BLOCKHASHES = address("SysvarRecentB1ockHashes11111111111111111111");

export class Buyer {
  private readonly scheme: ExactSvmScheme;
  private readonly client: x402Client;

  constructor(
    private readonly chain: Chain,
    private readonly signer: KeyPairSigner,
    rpcUrl: string,
  ) {
    this.scheme = new ExactSvmScheme(signer, { rpcUrl });
    this.client = new x402Client().register(NETWORK, this.scheme).setSpendControls(false);
  }

  async sign(url: string): Promise<PaymentPayload> {
    const challenge = (await fetch(url)).headers.get("payment-required") ?? "";
    return this.client.createPaymentPayload(decodePaymentRequiredHeader(challenge));
  }

  /** Buys as the client does by itself: with no identifier. */
  async buy(url: string): Promise<object> {
    const response = await wrapFetchWithPayment(fetch, this.client)(url);
    const body = Buffer.from(await response.arrayBuffer()).toString("hex");
    return { status: response.status, headers: Object.fromEntries(response.headers), body };
  }

  async build(terms: PaymentRequirements, form: Form): Promise<object> {
    if (form === "official") return (await this.scheme.createPaymentPayload(2, terms)).payload;
    const { chain, signer } = this;
    const mint = address(terms.asset);
    const source = await tokenAccount(signer.address, mint);
    const destination = await tokenAccount(address(terms.payTo), mint);
    const transfer = { source, mint, destination, authority: signer, amount: BigInt(terms.amount), decimals: DECIMALS };
    const program = { programAddress: MINTS.get(mint) ?? SYSTEM };
    const random = randomBytes(32);
    const instructions: Instruction[] = [
      ...(form === "durable" ? [this.advanceNonce(random)] : []),
      { programAddress: COMPUTE_BUDGET, data: Buffer.from("02400d0300", "hex") },
      { programAddress: COMPUTE_BUDGET, data: Buffer.from("030100000000000000", "hex") },
      form === "hidden" ? getTransferInstruction(transfer, program) : getTransferCheckedInstruction(transfer, program),
      { programAddress: MEMO, data: Buffer.from(randomBytes(16).toString("hex")) },
    ];
    const hash = form === "durable" || form === "forked" ? base58(random) : chain.slots.hash(chain.slots.tip);
    const empty = createTransactionMessage({ version: 0 });
    const paid = setTransactionMessageFeePayer(address(terms.extra.feePayer as string), empty);
    const dated = setTransactionMessageLifetimeUsingBlockhash({ blockhash: blockhash(hash), lastValidBlockHeight: 0n }, paid);
    const whole = appendTransactionMessageInstructions(instructions, dated);
    const tables = form === "lookup" ? this.lookupTable([source, mint, destination]) : {};
    const message = compressTransactionMessageUsingAddressLookupTables(whole, tables);
    const signed = await partiallySignTransactionMessageWithSigners({ ...message, version: form === "legacy" ? "legacy" : 0 });
    return { transaction: getBase64EncodedWireTransaction(signed) };
  }

  private advanceNonce(nonce: Buffer): Instruction {
    const [initialized, fee] = [Buffer.from("0100000001000000", "hex"), Buffer.alloc(8)];
    const state = Buffer.concat([initialized, addressBytes(this.signer.address), nonce, fee]);
    const accounts = [
      { address: this.chain.createAccount(SYSTEM, state), role: AccountRole.WRITABLE },
      { address: RECENT_BLOCKHASHES, role: AccountRole.READONLY },
      { address: this.signer.address, role: AccountRole.READONLY_SIGNER },
    ];
    return { programAddress: SYSTEM, accounts, data: Buffer.from([4, 0, 0, 0]) };
  }

  private lookupTable(accounts: Address[]): Record<Address, Address[]> {
    const neverDeactivated = Buffer.from("01000000ffffffffffffffff".padEnd(112, "0"), "hex");
    const state = Buffer.concat([neverDeactivated, ...accounts.map(addressBytes)]);
    return { [this.chain.createAccount(LOOKUP_TABLES, state)]: accounts };
  }
}
