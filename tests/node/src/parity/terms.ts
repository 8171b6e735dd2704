// What the programs of the parity suite agree on. python/parity/ repeats it.

export const NETWORK = "eip155:84532";
export const SELLER = "0x209693Bc6afc0C5328bA36FaF03C514EF312287C";

/** The address of the key 0x0202…02. Verify refuses it. */
export const EMPTY_WALLET = "0x5050A4F4b3f9338C3472dcC01A87C76A144b3c9c";
/** The address of the key 0x0303…03. Verify accepts it, and settle refuses it. */
export const DRAINED_WALLET = "0x3325a78425F17a7E487Eb5666b2bFd93aBb06c70";
