// The official facilitator code, with faults that a test can inject.

import type { KeyPairSigner } from "@solana/kit";
import { x402Facilitator } from "@x402/core/facilitator";
import type { PaymentPayload, PaymentRequirements, SettleResponse } from "@x402/core/types";
import { type FacilitatorSvmSigner, toFacilitatorSvmSigner } from "@x402/svm";
import { ExactSvmScheme } from "@x402/svm/exact/facilitator";
import { NETWORK } from "./chain.js";

export type Fault =
  /** The connection closes, and nothing is settled. */
  | "drop_request"
  /** The money moves, and then the connection closes. */
  | "drop_answer"
  /** The money moves, and the answer waits to be released. */
  | "hold_answer"
  /** The node takes the transaction, and its answer to the facilitator is lost. */
  | "lose_send_answer"
  /** Somebody else has the transaction settled just before. */
  | "send_beforehand"
  /** The facilitator checks the payment against another amount. */
  | "other_amount";

export interface PaymentRequest {
  paymentPayload: PaymentPayload;
  paymentRequirements: PaymentRequirements;
}

export const HANG_UP = Symbol("close the connection without an answer");

export class Facilitator {
  readonly official: x402Facilitator;
  readonly signer: FacilitatorSvmSigner;
  readonly faults: Fault[] = [];
  readonly held: (() => void)[] = [];
  settles = 0;
  private losesSendAnswer = false;

  constructor(feePayer: KeyPairSigner, rpcUrl: string) {
    this.signer = toFacilitatorSvmSigner(feePayer, { defaultRpcUrl: rpcUrl });
    const sendTransaction = async (transaction: string, network: string): Promise<string> => {
      const id = await this.signer.sendTransaction(transaction, network);
      if (this.losesSendAnswer) throw new Error("the connection was reset");
      return id;
    };
    this.official = new x402Facilitator().register(NETWORK, new ExactSvmScheme({ ...this.signer, sendTransaction }));
  }

  async settle({ paymentPayload, paymentRequirements }: PaymentRequest): Promise<SettleResponse | typeof HANG_UP> {
    this.settles += 1;
    const fault = this.faults.shift();
    if (fault === "drop_request") return HANG_UP;
    if (fault === "send_beforehand") {
      const elsewhere = new ExactSvmScheme(this.signer);
      await elsewhere.settle(paymentPayload, paymentRequirements);
    }
    this.losesSendAnswer = fault === "lose_send_answer";
    const terms = fault === "other_amount" ? { ...paymentRequirements, amount: "1" } : paymentRequirements;
    const answer = await this.official.settle(paymentPayload, terms);
    if (fault === "hold_answer") await new Promise<void>((release) => this.held.push(release));
    return fault === "drop_answer" ? HANG_UP : answer;
  }
}
