// The official client gives up while its payment is settling, and tries again. Exits non-zero unless it
// pays twice without the proxy and once with it.
//
//   node dist/demo.js PATH_OF_X402_IDEMPOTENCY

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { ExactEvmScheme } from "@x402/evm/exact/client";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";

import { startFacilitator } from "./facilitator.js";

const command = process.argv[2] ?? "x402-idempotency";
const folder = mkdtempSync(`${tmpdir()}/x402-example-`);
const children: ChildProcess[] = [];
process.on("exit", () => {
  children.forEach((child) => child.kill("SIGKILL"));
  rmSync(folder, { recursive: true, force: true });
});
process.on("SIGINT", () => process.exit(130));

async function freeAddress(): Promise<string> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return `127.0.0.1:${port}`;
}

/** Starts a server, and returns the URL that it prints. */
async function start(program: string, args: string[], env: Record<string, string>): Promise<string> {
  // The proxy's store is a file in its working folder.
  const child = spawn(program, args, { cwd: folder, env, stdio: ["ignore", "pipe", "inherit"] });
  children.push(child);
  for await (const line of createInterface(child.stdout)) {
    if (line.startsWith("listening ")) return line.slice("listening ".length);
  }
  throw new Error(`${program} did not start`);
}

function startSeller(address: string, facilitator: string): Promise<string> {
  return start(process.execPath, [fileURLToPath(new URL("seller.js", import.meta.url))], {
    FACILITATOR_URL: facilitator,
    PAY_TO: "0x209693Bc6afc0C5328bA36FaF03C514EF312287C",
    PORT: new URL(`http://${address}`).port,
  });
}

async function alone(facilitator: string): Promise<string> {
  return startSeller(await freeAddress(), facilitator);
}

async function behindTheProxy(facilitator: string): Promise<string> {
  const [app, inner] = await Promise.all([freeAddress(), freeAddress()]);
  const listeners = ["--listen", "127.0.0.1:0", "--facilitator-listen", inner];
  const args = ["proxy", "--no-rpc", ...listeners, "--upstream", `http://${app}`, "--facilitator", facilitator];
  const proxy = await start(command, args, { PATH: process.env.PATH ?? "", RUST_LOG: "error" });
  await startSeller(app, `http://${inner}`);
  return proxy;
}

/** Returns how often the buyer paid for its one response. */
async function show(title: string, startShop: (facilitator: string) => Promise<string>): Promise<number> {
  const impatience = new AbortController();
  const facilitator = await startFacilitator(async () => {
    if (impatience.signal.aborted) return;
    impatience.abort();
    await sleep(1000);
  });
  const url = `${await startShop(facilitator.url)}/weather`;
  const client = new x402Client().register("eip155:*", new ExactEvmScheme(privateKeyToAccount(generatePrivateKey())));
  const buy = (signal: AbortSignal | null): Promise<Response> =>
    wrapFetchWithPayment((input, init) => fetch(input, { ...init, signal }), client)(url);

  const response = await buy(impatience.signal).catch(() => buy(null));
  const payments = facilitator.payments();
  console.log(`${title.padEnd(19)}the buyer got ${response.status}, and paid ${payments} time${payments === 1 ? "" : "s"}`);
  facilitator.close();
  return response.ok ? payments : NaN;
}

const without = await show("without the proxy:", alone);
const behind = await show("with the proxy:", behindTheProxy);
process.exit(without === 2 && behind === 1 ? 0 : 1);
