//! Reads an address or a transaction as people paste it: by itself, or as an explorer's link.

use x402_idempotency::ledger::search_form;

#[derive(Clone, Copy)]
pub enum Kind {
    Address,
    Transaction,
}

impl Kind {
    /// The one part of a link that has this form, or else the text itself.
    pub fn unwrap_link(self, text: &str) -> &str {
        let text = text.trim().trim_matches(['"', '\'', '<', '>']);
        let path = text.split(['?', '#']).next().unwrap_or_default();
        let mut found = path.split('/').filter(|part| self.fits(part));
        match (found.next(), found.next()) {
            (Some(part), None) => part,
            _ => text,
        }
    }

    pub fn parse(self, text: &str) -> Result<String, &'static str> {
        // An empty shell variable must not pass for an address.
        Some(self.unwrap_link(text).to_owned()).filter(|it| !search_form(it).is_empty()).ok_or("it is empty")
    }

    /// For a search that found nothing, which says something only if the text could have matched. Other networks have
    /// other forms, so it is tried first. The message does not repeat it, since it could be a mispasted secret.
    pub fn check(self, text: &str) -> Result<(), &'static str> {
        self.fits(text).then_some(()).ok_or(match self {
            Self::Address => {
                "--payer is not an address: that is 40 hex digits, or 32 bytes in base58, or an explorer's link to one"
            }
            Self::Transaction => {
                "--transaction is not a whole hash: that is 64 hex digits, or 64 bytes in base58, or an explorer's link to one"
            }
        })
    }

    fn fits(self, text: &str) -> bool {
        let (evm_digits, solana_bytes) = match self {
            Self::Address => (40, 32),
            Self::Transaction => (64, 64),
        };
        let digits = search_form(text);
        (digits.len() == evm_digits && digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
            || bs58::decode(text).onto(&mut [0; 64]) == Ok(solana_bytes)
    }
}
