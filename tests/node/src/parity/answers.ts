// A facilitator's answers, in the shapes of those of @x402/evm. There is no chain, and no signature is checked.

import { createHash } from "node:crypto";

import type { PaymentRequirements, SettleResponse, SupportedResponse, VerifyResponse } from "@x402/core/types";

import { DRAINED_WALLET, EMPTY_WALLET, NETWORK } from "./terms.js";

const SIGNER = "0x00000000000000000000000000000000000fac17";

/** The fields that are read here, of the payloads of all schemes. */
export interface Payload {
  type?: string;
  amount?: string;
  authorization?: { from: string };
  permit2Authorization?: { from: string };
  paymentInfo?: { payer: string };
  channelConfig?: { payer: string };
  voucher?: { channelId: string };
  deposit?: { amount: string };
  claims?: { voucher: { channel: { payer: string } }; totalClaimed: string }[];
}

export const supported: SupportedResponse = {
  kinds: [
    { scheme: "exact" },
    { scheme: "upto", extra: { facilitatorAddress: SIGNER } },
    { scheme: "batch-settlement", extra: { receiverAuthorizer: SIGNER } },
    { scheme: "auth-capture", extra: { captureAuthorizer: SIGNER, receiverAuthorizer: SIGNER } },
  ].map((kind) => ({ x402Version: 2, network: NETWORK, ...kind })),
  extensions: ["bazaar"],
  signers: { "eip155:*": [SIGNER] },
};

interface Channel {
  balance: number;
  claimed: number;
  refunds: number;
}

/** By payer, since no wallet opens two. */
const channels = new Map<string | undefined, Channel>();
let paidOut = 0;

function channelOf(payer: string | undefined): Channel {
  const channel = channels.get(payer) ?? { balance: 0, claimed: 0, refunds: 0 };
  channels.set(payer, channel);
  return channel;
}

function channelState({ voucher, channelConfig }: Payload): Record<string, unknown> {
  const channel = channelOf(channelConfig?.payer);
  return {
    channelId: voucher?.channelId,
    balance: String(channel.balance),
    totalClaimed: String(channel.claimed),
    withdrawRequestedAt: 0,
    refundNonce: String(channel.refunds),
  };
}

function payerOf(payload: Payload): string | undefined {
  const signed = payload.authorization ?? payload.permit2Authorization;
  return signed?.from ?? (payload.paymentInfo ?? payload.channelConfig)?.payer;
}

export function verify(payload: Payload): VerifyResponse {
  const payer = payerOf(payload);
  if (payer === EMPTY_WALLET) {
    return { isValid: false, invalidReason: "insufficient_funds", invalidMessage: "The wallet is empty.", payer };
  }
  return { isValid: true, payer, extra: payload.voucher && channelState(payload) };
}

function settleChannel(payload: Payload): Partial<SettleResponse> {
  for (const claim of payload.claims ?? []) channelOf(claim.voucher.channel.payer).claimed = Number(claim.totalClaimed);
  const channel = channelOf(payload.channelConfig?.payer);
  switch (payload.type) {
    case "deposit":
      channel.balance += Number(payload.deposit?.amount);
      return { amount: payload.deposit?.amount, extra: { channelState: channelState(payload) } };
    case "refund":
      channel.balance -= Number(payload.amount);
      channel.refunds += 1;
      return { amount: payload.amount, extra: { channelState: channelState(payload) } };
    case "settle": {
      const owed = [...channels.values()].reduce((sum, { claimed }) => sum + claimed, -paidOut);
      paidOut += owed;
      return { amount: String(owed) };
    }
    default:
      return {};
  }
}

export function settle(payload: Payload, { scheme, network, amount }: PaymentRequirements): SettleResponse {
  const payer = payerOf(payload);
  if (payer === DRAINED_WALLET) {
    const errorMessage = "The wallet has been emptied.";
    return { success: false, errorReason: "insufficient_funds", errorMessage, transaction: "", network, payer };
  }
  const transaction = `0x${createHash("sha256").update(JSON.stringify(payload)).digest("hex")}`;
  const receipt = { success: true, transaction, network, payer };
  switch (scheme) {
    case "upto":
      return { ...receipt, transaction: amount === "0" ? "" : transaction, amount };
    case "batch-settlement":
      return { ...receipt, ...settleChannel(payload) };
    case "auth-capture":
      return payload.type === "void" ? receipt : { ...receipt, amount: payload.amount ?? amount };
    default:
      return receipt;
  }
}
