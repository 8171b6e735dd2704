//! What a payment on Solana says. See [`Authorization::solana_message`](crate::Authorization::solana_message).

/// An account's address.
pub type Address = [u8; 32];

const SIGNATURE_BYTES: usize = 64;
/// A first byte with this bit holds the message's version.
const VERSIONED: u8 = 0x80;
const TRANSFER_CHECKED: u8 = 12;
const ADVANCE_NONCE: [u8; 4] = [4, 0, 0, 0];

const SYSTEM: Address = [0; 32];
const MEMO: Address = address("MemoSq4gqABAXKb96qnH8TysNcWxMyWCqXgDLGmfcHr");
const TOKEN_PROGRAMS: [Address; 2] = [
    address("TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA"),
    address("TokenzQdBNbLqP5VEhdkAS6EPFLC1PHnBqCXEpPxuEb"),
];
/// Programs that move no tokens. Any other may make a transfer that the message does not show.
const BYSTANDERS: [Address; 5] = [
    SYSTEM,
    MEMO,
    address("ComputeBudget111111111111111111111111111111"),
    address("ATokenGPvbdGVxr1b2hvZbsiqW5xWH25efTNsLJA8knL"),
    address("L2TExMFKdjpN9kozasaurPirfHy9P8sbXoAN1qA3S95"),
];

/// The signed part of a legacy or version 0 transaction. The chain runs a message at most once, whatever
/// signatures come with it. Nothing in it is verified.
#[derive(Clone, PartialEq, Eq, derive_more::Debug)]
#[debug("Message {{ transfer: {transfer:?}, .. }}")]
#[non_exhaustive]
pub struct Message {
    /// What is signed. The transaction's id is the fee payer's signature of this.
    pub bytes: Vec<u8>,
    /// The first signer, which is usually the facilitator.
    pub fee_payer: Address,
    /// The other signers.
    pub signers: Vec<Address>,
    /// The hash of a recent block, or a durable nonce.
    pub blockhash: [u8; 32],
    /// Whether it starts by advancing a durable nonce, and so never expires.
    pub is_durable: bool,
    /// Its transfer, if it surely makes this one alone. A smart wallet's message shows none.
    pub transfer: Option<Transfer>,
    /// Its first memo.
    pub memo: Option<Vec<u8>>,
}

/// A `TransferChecked` instruction. An account is `None` if it is in a lookup table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer {
    /// Token or Token-2022.
    pub program: Address,
    /// Who pays: the owner of the source, or its delegate.
    pub authority: Address,
    /// The token account that is paid from.
    pub source: Option<Address>,
    /// The token.
    pub mint: Option<Address>,
    /// The token account that is paid to.
    pub destination: Option<Address>,
    /// The amount in the token's smallest unit.
    pub amount: u64,
}

/// A transaction, as a lenient facilitator would read it.
pub(super) struct Transaction {
    signatures: Vec<[u8; SIGNATURE_BYTES]>,
    pub(super) message: Message,
}

impl Transaction {
    /// Takes a padded count of signatures, and ignores what follows the message.
    pub(super) fn read(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let count = reader.padded_length()?.0;
        let signatures = reader.arrays(count)?.to_vec();
        let message = read_message(reader)?;
        (count == 1 + message.signers.len()).then_some(Self { signatures, message })
    }

    /// Its bytes as the chain takes them.
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        // The header counts the signers in one byte.
        let count = self.signatures.len() as u8;
        let count = if count < 0x80 { &[count][..] } else { &[count, 1] };
        [count, self.signatures.as_flattened(), &self.message.bytes].concat()
    }

    /// As a buyer sends it: with zeros where the fee payer will sign.
    pub(super) fn without_fee_payer_signature(mut self) -> Self {
        self.signatures.iter_mut().take(1).for_each(|signature| signature.fill(0));
        self
    }
}

struct Instruction<'a> {
    program: Address,
    accounts: &'a [u8],
    data: &'a [u8],
}

fn read_message(mut reader: Reader<'_>) -> Option<Message> {
    let start = reader.0;
    let is_versioned = start.first()? & VERSIONED != 0;
    if is_versioned && reader.byte()? != VERSIONED {
        return None;
    }
    let [signer_count, _read_only_signers, _other_read_only] = *reader.array()?;
    let count = reader.length()?;
    let accounts: &[Address] = reader.arrays(count)?;
    let (fee_payer, signers) = accounts.get(..signer_count.into())?.split_first()?;
    let blockhash = *reader.array()?;
    let instructions: Vec<_> =
        (0..reader.length()?).map(|_| reader.instruction(accounts)).collect::<Option<_>>()?;
    let mut known = accounts.len();
    for _ in 0..if is_versioned { reader.length()? } else { 0 } {
        let (_table, writable, read_only) = (reader.array::<32>()?, reader.list()?, reader.list()?);
        known += writable.len() + read_only.len();
    }
    if instructions.iter().flat_map(|it| it.accounts).any(|index| usize::from(*index) >= known) {
        return None;
    }
    let advances_nonce = |it: &Instruction<'_>| it.program == SYSTEM && it.data.starts_with(&ADVANCE_NONCE);
    Some(Message {
        bytes: start.get(..start.len() - reader.0.len())?.to_vec(),
        fee_payer: *fee_payer,
        signers: signers.to_vec(),
        blockhash,
        is_durable: instructions.first().is_some_and(advances_nonce),
        transfer: only_transfer(&instructions, accounts),
        memo: instructions.iter().find(|it| it.program == MEMO).map(|it| it.data.to_vec()),
    })
}

fn only_transfer(instructions: &[Instruction<'_>], accounts: &[Address]) -> Option<Transfer> {
    let mut others = instructions.iter().filter(|it| !BYSTANDERS.contains(&it.program));
    let (Some(only), None) = (others.next(), others.next()) else { return None };
    let &[TRANSFER_CHECKED, amount @ .., _decimals] = only.data.first_chunk::<10>()? else { return None };
    let [source, mint, destination, authority] =
        only.accounts.first_chunk()?.map(|index| accounts.get(usize::from(index)).copied());
    let (program, amount) = (only.program, u64::from_le_bytes(amount));
    let transfer = Transfer { program, authority: authority?, source, mint, destination, amount };
    TOKEN_PROGRAMS.contains(&program).then_some(transfer)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn arrays<const N: usize>(&mut self, count: usize) -> Option<&'a [[u8; N]]> {
        Some(self.0.split_off(..count.checked_mul(N)?)?.as_chunks().0)
    }

    fn array<const N: usize>(&mut self) -> Option<&'a [u8; N]> {
        self.arrays(1)?.first()
    }

    /// Seven bits a byte, lowest first, and whether a shorter form would do.
    fn padded_length(&mut self) -> Option<(usize, bool)> {
        let mut length = 0;
        for shift in [0, 7, 14] {
            let byte = self.byte()?;
            length |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((length, byte == 0 && shift > 0));
            }
        }
        None
    }

    fn length(&mut self) -> Option<usize> {
        let (length, is_padded) = self.padded_length()?;
        (!is_padded && length <= u16::MAX.into()).then_some(length)
    }

    fn list(&mut self) -> Option<&'a [u8]> {
        let length = self.length()?;
        self.0.split_off(..length)
    }

    fn instruction(&mut self, accounts: &[Address]) -> Option<Instruction<'a>> {
        let program = *accounts.get(usize::from(self.byte()?))?;
        Some(Instruction { program, accounts: self.list()?, data: self.list()? })
    }
}

const fn address(base58: &str) -> Address {
    bs58::decode(base58.as_bytes()).into_array_const_unwrap()
}
