use http::{HeaderMap, HeaderName};

use crate::protocol::{InvalidPayment, PAYMENT_SIGNATURE, Payment, X_PAYMENT, encoding};

const MAX_BYTES: usize = 16 * 1024;

pub(crate) fn has_payment(headers: &HeaderMap) -> bool {
    headers.contains_key(PAYMENT_SIGNATURE) || headers.contains_key(X_PAYMENT)
}

/// A request's one payment header, decoded.
pub(crate) struct PaymentHeader {
    json: Vec<u8>,
    /// The header's name, if its base64 is not of the prescribed form.
    respelled: Option<HeaderName>,
}

impl PaymentHeader {
    pub(crate) fn read(headers: &HeaderMap) -> Result<Self, InvalidPayment> {
        let mut all = headers.iter().filter(|(name, _)| **name == PAYMENT_SIGNATURE || **name == X_PAYMENT);
        let (Some((name, value)), None) = (all.next(), all.next()) else {
            return Err(InvalidPayment("the request has more than one payment header"));
        };
        if value.len() > MAX_BYTES {
            return Err(InvalidPayment("the payment header is over 16 KiB"));
        }
        let (bytes, respelled) = match encoding::decode_standard(value.as_bytes()) {
            Some(bytes) => (Some(bytes), None),
            None => (encoding::decode(value.as_bytes().trim_ascii()), Some(name.clone())),
        };
        let json = bytes.ok_or(InvalidPayment("the payment header is not base64"))?;
        Ok(Self { json, respelled })
    }

    pub(crate) fn payment(&self) -> Result<Payment<'_>, InvalidPayment> {
        Payment::from_bytes(&self.json)
    }

    /// Rewrites the header in the prescribed form, so that the paywall reads what we read.
    pub(crate) fn normalize(&self, headers: &mut HeaderMap) {
        if let Some(name) = &self.respelled {
            headers.insert(name.clone(), encoding::encode(&self.json));
        }
    }
}
