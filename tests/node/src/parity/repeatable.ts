// Makes a process sign and answer alike in each run, so that nonces, deadlines and signatures can be compared.

import { createHash } from "node:crypto";
import { mock } from "node:test";

import { setting } from "./journal.js";

/** Stops the clock at $NOW, in Unix seconds, and draws random bytes from a sequence that `seed` picks. */
export function makeRepeatable(seed: string): void {
  mock.timers.enable({ apis: ["Date"], now: Number(setting("NOW")) * 1000 });
  let draws = 0;
  mock.method(crypto, "getRandomValues", (bytes: Uint8Array) => {
    bytes.set(createHash("shake256", { outputLength: bytes.length }).update(`${seed} ${draws++}`).digest());
    return bytes;
  });
}
