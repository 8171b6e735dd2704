use http::{HeaderMap, HeaderName};

use super::{
    authorization::Authorization,
    encoding,
    headers::{PAYMENT_IDENTIFIER, PAYMENT_SIGNATURE, X_PAYMENT},
    payload::Payload,
};
use crate::{
    base::json,
    payment::{Identifier, InvalidIdentifier, InvalidPayment},
};

const NAMES: [HeaderName; 2] = [PAYMENT_SIGNATURE, X_PAYMENT];
const MAX_BYTES: usize = 64 * 1024;

/// The keys of a payment in an MCP call's `_meta`, and of a receipt in its result's.
pub(crate) const META_PAYMENT: &str = "x402/payment";
pub(crate) const META_RECEIPT: &str = "x402/payment-response";

/// Where a buyer is told to put its payment, and its identifier.
pub(crate) const PAYMENT_PLACE: &str = "one `PAYMENT-SIGNATURE` header (`X-PAYMENT` in v1) that holds the payment's JSON in \
                                        base64, or that JSON itself in an MCP call's `_meta`";
pub(crate) const IDENTIFIER_PLACE: &str =
    "in the payment's `extensions[\"payment-identifier\"].info.id` or in a `Payment-Identifier` header";

/// Whether a request has a payment header.
pub fn has_payment(headers: &HeaderMap) -> bool {
    NAMES.iter().any(|name| headers.contains_key(name))
}

/// A request's one payment, decoded. Some wallets send it in both headers.
pub(crate) struct PaymentHeader {
    json: Vec<u8>,
    /// Whether it came once, in the base64 that x402 prescribes.
    is_regular: bool,
}

impl PaymentHeader {
    /// `in_call` is the JSON of a payment that an MCP call has.
    pub(crate) fn read(headers: &HeaderMap, in_call: Option<&str>) -> Result<Self, InvalidPayment> {
        let in_call = in_call.map(|json| encoding::encode(json.as_bytes()));
        let values = NAMES.into_iter().flat_map(|name| headers.get_all(name)).chain(&in_call);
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

    pub(crate) fn payload(&self) -> Result<Payload<'_>, InvalidPayment> {
        Payload::parse(str::from_utf8(&self.json).map_err(|_| InvalidPayment("the payment is not UTF-8"))?)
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
        Self::offered(headers, None)
    }

    pub(crate) fn offered(headers: &HeaderMap, in_call: Option<&str>) -> Option<Self> {
        Self::from_payment(&PaymentHeader::read(headers, in_call).ok()?.payload().ok()?.to_pin()).ok()
    }
}

/// The one identifier that a payment and its request's headers give, if they give any.
pub(crate) fn find_identifier(
    payload: Option<&Payload<'_>>,
    headers: &HeaderMap,
) -> Result<Option<Identifier>, InvalidIdentifier> {
    let mut all = identifiers(payload, headers);
    let Some(first) = all.next().transpose()? else { return Ok(None) };
    for other in all {
        if other? != first {
            return Err(InvalidIdentifier::Disagreement);
        }
    }
    Ok(Some(first))
}

/// Each place in which a request gives an identifier, the payment first.
pub(crate) fn identifiers<'a>(
    payload: Option<&'a Payload<'_>>,
    headers: &'a HeaderMap,
) -> impl Iterator<Item = Result<Identifier, InvalidIdentifier>> {
    let given = payload.map(Payload::identifier).filter(|given| !given.is_null());
    let in_payment = given.map(|given| given.as_str().unwrap_or_default());
    let in_headers = headers.get_all(PAYMENT_IDENTIFIER).into_iter();
    in_payment
        .into_iter()
        .chain(in_headers.map(|it| it.to_str().unwrap_or_default().trim()))
        .map(Identifier::parse)
}
