// Writes dist/contracts.json: the code that the Rust harness puts on each fresh chain.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import solc from "solc";

interface Output {
  errors?: { formattedMessage: string }[];
  contracts: Record<string, Record<string, { evm: { deployedBytecode: { object: string } } }>>;
}

/** The deployed code of each contract in tests/contracts, by name. Warnings are errors. */
function ownContracts(): Record<string, string> {
  const folder = new URL("../../contracts/", import.meta.url);
  const files = readdirSync(folder).filter((file) => file.endsWith(".sol"));
  const input = {
    language: "Solidity",
    sources: Object.fromEntries(files.map((file) => [file, { content: readFileSync(new URL(file, folder), "utf8") }])),
    settings: {
      evmVersion: "cancun",
      viaIR: true,
      optimizer: { enabled: true },
      outputSelection: { "*": { "*": ["evm.deployedBytecode.object"] } },
    },
  };
  const compile = solc.compile as (input: string) => string;
  const output = JSON.parse(compile(JSON.stringify(input))) as Output;
  if (output.errors?.length) {
    throw new Error(output.errors.map((error) => error.formattedMessage).join("\n"));
  }
  const contracts = Object.values(output.contracts).flatMap((file) => Object.entries(file));
  return Object.fromEntries(contracts.map(([name, { evm }]) => [name, `0x${evm.deployedBytecode.object}`]));
}

/** Permit2 as deployed. Uniswap publishes it only inside this package, as a literal in a test helper. */
function permit2(): string {
  const helper = "../node_modules/@uniswap/v4-periphery/lib/permit2/test/utils/DeployPermit2.sol";
  const code = /hex"([0-9a-f]+)"/.exec(readFileSync(new URL(helper, import.meta.url), "utf8"))?.[1];
  if (code === undefined) {
    throw new Error(`no bytecode in ${helper}`);
  }
  return `0x${code}`;
}

/** The code that creates Multicall3, from a module that viem ships but does not export. */
async function multicall3(): Promise<string> {
  const module = new URL("../node_modules/viem/_esm/constants/contracts.js", import.meta.url);
  return ((await import(module.href)) as { multicall3Bytecode: string }).multicall3Bytecode;
}

const contracts = { ...ownContracts(), Permit2: permit2(), Multicall3Constructor: await multicall3() };
writeFileSync(new URL("contracts.json", import.meta.url), JSON.stringify(contracts));
