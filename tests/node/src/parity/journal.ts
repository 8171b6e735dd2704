// The file in $JOURNAL, to which the buyer, the app and the facilitator each append what they see, as lines of JSON.
// Each writes before it goes on, so the lines are in the order of events.

import { appendFileSync } from "node:fs";
import type { IncomingMessage } from "node:http";

/** One of the variables that the suite gives to all its programs. */
export function setting(name: "JOURNAL" | "NOW" | "ORIGIN"): string {
  const value = process.env[name];
  if (value === undefined) throw new Error(`${name} is not set`);
  return value;
}

export function note(event: string, details: object = {}): void {
  appendFileSync(setting("JOURNAL"), `${JSON.stringify({ event, ...details })}\n`);
}

export function noteRequest(event: string, request: IncomingMessage, body?: string): void {
  note(event, { method: request.method, path: request.url, headers: request.headersDistinct, body });
}

/** A `fetch` that notes each response. */
export function notingFetch(event: string): typeof fetch {
  const plainFetch = fetch;
  return async (input, init) => {
    const response = await plainFetch(input, init);
    const headers: Record<string, string[]> = {};
    for (const [name, value] of response.headers) (headers[name] ??= []).push(value);
    note(event, { status: response.status, headers, body: await response.clone().text() });
    return response;
  };
}
