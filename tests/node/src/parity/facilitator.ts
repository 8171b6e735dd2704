// A facilitator that notes each call. It lists what it has sold with the `bazaar` extension, and refuses with 400.
//
//   node dist/parity/facilitator.js

import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";

import type { PaymentPayload, PaymentRequirements } from "@x402/core/types";
import type { DiscoveryResource } from "@x402/extensions/bazaar";

import { settle, supported, verify } from "./answers.js";
import { noteRequest } from "./journal.js";

interface Call {
  paymentPayload: PaymentPayload;
  paymentRequirements: PaymentRequirements;
}

type Answer = [status: number, body: object, headers?: Record<string, string>];

const items: DiscoveryResource[] = [];

/** Returns the headers that tell the paywall of the listing. */
function list({ paymentPayload: { resource, extensions }, paymentRequirements }: Call): Record<string, string> {
  if (resource === undefined || extensions?.bazaar === undefined) return {};
  items.push({
    resource: resource.url,
    type: "http",
    x402Version: 2,
    accepts: [paymentRequirements],
    lastUpdated: new Date(0).toISOString(),
    extensions: { bazaar: extensions.bazaar },
  });
  return { "extension-responses": btoa(JSON.stringify({ bazaar: { status: "success" } })) };
}

function answer(path: string | undefined, body: string): Answer {
  switch (path) {
    case "/supported":
      return [200, supported];
    case "/verify": {
      const verdict = verify((JSON.parse(body) as Call).paymentPayload.payload);
      return [verdict.isValid ? 200 : 400, verdict];
    }
    case "/settle": {
      const call = JSON.parse(body) as Call;
      const receipt = settle(call.paymentPayload.payload, call.paymentRequirements);
      return receipt.success ? [200, receipt, list(call)] : [400, receipt];
    }
    case "/discovery/resources":
      return [200, { x402Version: 2, items, pagination: { limit: 5, offset: 0, total: items.length } }];
    default:
      return [404, { error: "no such endpoint" }];
  }
}

const server = createServer((request, response) => {
  void text(request).then((call) => {
    // Its port is the one thing that differs between two runs of this program.
    const { host } = request.headersDistinct;
    if (host?.join() === address()) host[0] = "facilitator";
    noteRequest("facilitator is called", request, call);
    const [status, body, headers] = answer(request.url?.split("?")[0], call);
    response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(body));
  });
});
// A connection that closed under a caller would be a fault.
server.keepAliveTimeout = 0;

function address(): string {
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

server.listen(0, "127.0.0.1", () => console.log(`listening http://${address()}`));
