// Coinbase's own tokens, to compare the proxy's with.
//
//   node dist/coinbase-token.js keys                            prints a new secret of each kind
//   node dist/coinbase-token.js compare ID SECRET URL TOKEN     prints the SDK's token for GET URL, and
//                                                               whether TOKEN is signed with SECRET

import { createPrivateKey, createPublicKey, generateKeyPairSync, type KeyObject, verify } from "node:crypto";

import { generateJwt } from "@coinbase/cdp-sdk/auth";

function newSecrets(): string[] {
  const { d, x } = generateKeyPairSync("ed25519").privateKey.export({ format: "jwk" });
  const edwards = Buffer.concat([d, x].map((half) => Buffer.from(half ?? "", "base64url")));
  const ecdsa = generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey;
  const pems = (["pkcs8", "sec1"] as const).map((type) => ecdsa.export({ type, format: "pem" }).toString());
  return [edwards.toString("base64"), ...pems];
}

function isPem(secret: string): boolean {
  return secret.startsWith("-----");
}

function publicKey(secret: string): KeyObject {
  if (isPem(secret)) return createPublicKey(secret);
  const x = Buffer.from(secret, "base64").subarray(32).toString("base64url");
  return createPublicKey({ format: "jwk", key: { kty: "OKP", crv: "Ed25519", x } });
}

function isSigned(token: string, secret: string): boolean {
  const end = token.lastIndexOf(".");
  const key = { key: publicKey(secret), dsaEncoding: "ieee-p1363" } as const;
  const signature = Buffer.from(token.slice(end + 1), "base64url");
  return verify(isPem(secret) ? "sha256" : null, Buffer.from(token.slice(0, end)), key, signature);
}

const [command, id, secret, url, token] = process.argv.slice(2);
if (command === "keys") {
  console.log(JSON.stringify(newSecrets()));
} else if (id !== undefined && secret !== undefined && url !== undefined && token !== undefined) {
  const { host, pathname } = new URL(url);
  // The SDK reads only PKCS #8.
  const apiKeySecret = isPem(secret)
    ? createPrivateKey(secret).export({ type: "pkcs8", format: "pem" }).toString()
    : secret;
  const request = { requestMethod: "GET", requestHost: host, requestPath: pathname };
  const official = await generateJwt({ apiKeyId: id, apiKeySecret, ...request });
  console.log(JSON.stringify({ official, signed: [official, token].map((it) => isSigned(it, secret)) }));
} else {
  throw new Error("usage: coinbase-token.js keys | compare ID SECRET URL TOKEN");
}
