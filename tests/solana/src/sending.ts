// Transfers that no paywall asked for: top-ups, refunds, and several payments in one transaction.

import { randomBytes } from "node:crypto";
import {
  type Address,
  appendTransactionMessageInstructions,
  blockhash,
  createTransactionMessage,
  getBase64EncodedWireTransaction,
  type Instruction,
  type KeyPairSigner,
  setTransactionMessageFeePayerSigner,
  setTransactionMessageLifetimeUsingBlockhash,
  signTransactionMessageWithSigners,
} from "@solana/kit";
import { getTransferCheckedInstruction } from "@solana-program/token-2022";
import { MEMO } from "./buyer.js";
import { type Chain, DECIMALS, MINTS, SYSTEM, tokenAccount } from "./chain.js";

export interface Sending {
  feePayer: Address;
  mint: Address;
  transfers: [from: Address, to: Address, amount: number][];
}

export async function sendTokens(chain: Chain, signers: Map<Address, KeyPairSigner>, sending: Sending): Promise<string> {
  const { feePayer, mint, transfers } = sending;
  const signer = (owner: Address): KeyPairSigner => {
    const found = signers.get(owner);
    if (found === undefined) throw new Error(`no key for ${owner}`);
    return found;
  };
  const instructions: Instruction[] = [{ programAddress: MEMO, data: Buffer.from(randomBytes(8).toString("hex")) }];
  for (const [from, to, amount] of transfers) {
    const accounts = { source: await tokenAccount(from, mint), destination: await tokenAccount(to, mint) };
    const transfer = { ...accounts, mint, authority: signer(from), amount, decimals: DECIMALS };
    instructions.push(getTransferCheckedInstruction(transfer, { programAddress: MINTS.get(mint) ?? SYSTEM }));
  }
  chain.giveLamports(feePayer);
  const lifetime = { blockhash: blockhash(chain.slots.hash(chain.slots.tip)), lastValidBlockHeight: 0n };
  const paid = setTransactionMessageFeePayerSigner(signer(feePayer), createTransactionMessage({ version: 0 }));
  const message = appendTransactionMessageInstructions(instructions, setTransactionMessageLifetimeUsingBlockhash(lifetime, paid));
  return chain.send(getBase64EncodedWireTransaction(await signTransactionMessageWithSigners(message)));
}
