// The passing of slots, which LiteSVM does not have.

import { createHash, randomBytes } from "node:crypto";
import { getBase58Decoder } from "@solana/kit";

const FIRST_TIP = 100_000;
const SLOTS_TO_FINALITY = 32;
/** A blockhash is good until this many blocks stand on its own. */
const MAX_AGE = 150;

export function base58(bytes: Uint8Array): string {
  return getBase58Decoder().decode(bytes);
}

/** Every seventh slot is skipped, so that slots and blocks differ. */
export function hasBlock(slot: number): boolean {
  return slot % 7 !== 0;
}

export function blockAtOrBefore(slot: number): number {
  return hasBlock(slot) ? slot : slot - 1;
}

export function height(slot: number): number {
  return slot - Math.floor(slot / 7);
}

export function finalSlot(tip: number): number {
  return blockAtOrBefore(tip - SLOTS_TO_FINALITY);
}

export class Slots {
  /** The latest confirmed slot. */
  tip = FIRST_TIP;
  slotSeconds = 0.4;
  private readonly seed = randomBytes(16);
  private readonly started = Date.now() / 1000;
  private readonly issued = new Map<string, number>();

  advance(slots: number): number {
    this.tip += hasBlock(this.tip + slots) ? slots : slots + 1;
    return this.tip;
  }

  hash(slot: number): string {
    const hash = base58(createHash("sha256").update(this.seed).update(String(slot)).digest());
    this.issued.set(hash, slot);
    return hash;
  }

  time(slot: number): number {
    return Math.floor(this.started + (slot - FIRST_TIP) * this.slotSeconds);
  }

  /** As on a validator, a hash that is too new for `slot` is not valid there either. */
  isValid(hash: string, slot: number): boolean {
    const own = this.issued.get(hash);
    return own !== undefined && own <= slot && height(slot) - height(own) <= MAX_AGE;
  }
}
