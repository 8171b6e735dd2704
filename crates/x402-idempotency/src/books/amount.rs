use std::ops::AddAssign;

use ruint::aliases::U512;

/// The most digits in the amount of one sale, which are those of a 256-bit number.
const MOST_DIGITS: usize = 78;

/// A whole number of a token's smallest unit. It has room for the exact sum of any ledger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub struct Amount(U512);

impl Amount {
    /// Nothing.
    pub const ZERO: Self = Self(U512::ZERO);

    /// Reads decimal digits, and nothing else.
    pub fn parse(digits: &str) -> Option<Self> {
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        U512::from_str_radix(digits, 10).ok().filter(|_| is_number).map(Self)
    }

    /// Reads an amount of a [`Sale`](crate::ledger::Sale), which is unknown unless it is 1 to 78 digits.
    pub fn of(field: &Option<String>) -> Option<Self> {
        Self::parse(field.as_deref().filter(|digits| digits.len() <= MOST_DIGITS)?)
    }

    /// With a decimal point before its last `decimals` digits.
    pub fn in_tokens(self, decimals: u8) -> String {
        let decimals = usize::from(decimals);
        let mut text = format!("{:0>width$}", self.to_string(), width = decimals + 1);
        if decimals > 0 {
            text.insert(text.len() - decimals, '.');
        }
        text
    }

    /// What is left without `other`, or nothing if that is more.
    #[must_use]
    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.saturating_add(other.0);
    }
}
