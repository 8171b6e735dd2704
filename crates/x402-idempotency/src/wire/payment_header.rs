use http::{HeaderMap, HeaderName};

use crate::{
    base::json,
    protocol::{Authorization, InvalidPayment, PAYMENT_SIGNATURE, Payment, X_PAYMENT, encoding},
};

const NAMES: [HeaderName; 2] = [PAYMENT_SIGNATURE, X_PAYMENT];
const MAX_BYTES: usize = 64 * 1024;

pub(crate) fn has_payment(headers: &HeaderMap) -> bool {
    NAMES.iter().any(|name| headers.contains_key(name))
}

/// A request's one payment, decoded. Some wallets send it in both headers.
pub(crate) struct PaymentHeader {
    json: Vec<u8>,
    /// Whether it came once, in the base64 that x402 prescribes.
    is_regular: bool,
}

impl PaymentHeader {
    pub(crate) fn read(headers: &HeaderMap) -> Result<Self, InvalidPayment> {
        let values = NAMES.into_iter().flat_map(|name| headers.get_all(name));
        let mut all = values.map(|value| Self::decode(value.as_bytes()));
        let mut first = all.next().unwrap_or(Err(InvalidPayment("the request has no payment header")))?;
        for other in all {
            if !first.is_same_as(&other?) {
                return Err(InvalidPayment("the request has more than one payment, and they differ"));
            }
            first.is_regular = false;
        }
        Ok(first)
    }

    pub(crate) fn payment(&self) -> Result<Payment<'_>, InvalidPayment> {
        Payment::from_bytes(&self.json)
    }

    /// Rewrites each payment header in the prescribed form, so that the paywall reads what we read.
    pub(crate) fn normalize(&self, headers: &mut HeaderMap) {
        for name in NAMES {
            if !self.is_regular && headers.contains_key(&name) {
                headers.insert(name, encoding::encode(&self.json));
            }
        }
    }

    fn decode(value: &[u8]) -> Result<Self, InvalidPayment> {
        if value.len() > MAX_BYTES {
            return Err(InvalidPayment("the payment header is over 64 KiB"));
        }
        let regular = encoding::decode_standard(value);
        let is_regular = regular.is_some();
        let json = regular.or_else(|| encoding::decode(value.trim_ascii()));
        Ok(Self { json: json.ok_or(InvalidPayment("the payment header is not base64"))?, is_regular })
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let meaning = |it: &Self| json::digest(str::from_utf8(&it.json).ok()?).ok();
        self.json == other.json || meaning(self).is_some_and(|ours| Some(ours) == meaning(other))
    }
}

impl Authorization {
    /// The payment in a request's `PAYMENT-SIGNATURE` or `X-PAYMENT` header, under its own terms. `None` if there is
    /// none, or the layer would refuse it as malformed.
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        Self::from_payment(&PaymentHeader::read(headers).ok()?.payment().ok()?.to_pin()).ok()
    }
}
