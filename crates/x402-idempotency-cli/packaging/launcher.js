#!/usr/bin/env node
// Runs the program in this platform's package, as if that had been started directly.

import { spawn } from "node:child_process";
import { accessSync, constants as modes } from "node:fs";
import { createRequire } from "node:module";
import { constants } from "node:os";

const isWindows = process.platform === "win32";

/** @type {(message: string) => never} */
const fail = (message) => {
  console.error(`x402-idempotency: ${message}`);
  process.exit(1);
};

/** @returns {boolean} */
function isMusl() {
  if (process.platform !== "linux") return false;
  const report = /** @type {{ header: { glibcVersionRuntime?: string } }} */ (process.report.getReport());
  return report.header.glibcVersionRuntime === undefined;
}

/** @returns {string} */
function findProgram() {
  const name = `@x402-idempotency/${process.platform}-${process.arch}${isMusl() ? "-musl" : ""}`;
  try {
    return createRequire(import.meta.url).resolve(`${name}/x402-idempotency${isWindows ? ".exe" : ""}`);
  } catch {
    fail(
      `the package ${name}, which holds the program for this platform, is not installed. Install again on this ` +
        "machine, without --omit=optional. If it is still missing, there is no package for this platform.",
    );
  }
}

/**
 * For a Node.js that cannot replace itself with the program.
 *
 * @param {string} program
 * @param {string[]} args
 */
function supervise(program, args) {
  // Windows gives Ctrl-C to the program itself, and a signal from here would kill it at once.
  /** @type {NodeJS.Signals[]} */
  const signals = isWindows ? ["SIGINT", "SIGBREAK"] : ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"];
  for (const signal of signals) process.on(signal, () => isWindows || child.kill(signal));

  // In a process group of its own, the program gets a signal to this group, such as Ctrl-C, only once.
  const child = spawn(program, args, { stdio: "inherit", detached: !isWindows });
  child.on("error", (error) => fail(error.message));
  if (!isWindows && child.pid !== undefined) {
    // SIGKILL cannot be passed on. It closes this pipe, and the shell then stops the program.
    const script = `read -r _; kill -TERM ${child.pid}`;
    const watcher = spawn("/bin/sh", ["-c", script], { stdio: ["pipe", "ignore", "ignore"], detached: true });
    // An image with no shell does without.
    watcher.on("error", () => {});
    child.on("exit", () => watcher.kill("SIGKILL"));
  }
  child.on("exit", (status, signal) => {
    if (signal === null) process.exit(status);
    process.removeAllListeners(signal).kill(process.pid, signal);
    // The first process of a container outlives that.
    process.exit(128 + constants.signals[signal]);
  });
}

const [program, args] = [findProgram(), process.argv.slice(2)];
try {
  // A failed execve aborts some versions of Node.js.
  accessSync(program, modes.X_OK);
} catch {
  fail(`${program} may not be run. Check its mode, and that its disk is not mounted with noexec.`);
}
const { execve } = /** @type {{ execve?: (file: string, args: string[], env: object) => never }} */ (process);
if (execve === undefined || isWindows) supervise(program, args);
else execve(program, [program, ...args], process.env);
