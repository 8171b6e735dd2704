use std::sync::OnceLock;

use http::{HeaderMap, HeaderName};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    authorization::Authorization,
    encoding,
    headers::{PAYMENT_IDENTIFIER, PAYMENT_SIGNATURE, X_PAYMENT},
    payload::Payload,
};
use crate::{
    base::{json, mend_json},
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

/// JSON, or JSON in base64, as loosely as a payment is read. Where a key comes twice, the last counts.
#[doc(hidden)]
pub fn read_json(text: &[u8]) -> Option<Value> {
    let read = |json| serde_json::from_str(&mend_json(json)).ok();
    read(text).or_else(|| serde_json::from_str(PaymentHeader::decode(text).ok()?.mended()).ok())
}

/// A request's one payment, decoded. Some wallets send it in both headers.
pub(crate) struct PaymentHeader {
    /// The JSON as the buyer wrote it, which the paywall gets.
    sent: Vec<u8>,
    mended: OnceLock<String>,
    /// Whether it came once, in the base64 that x402 prescribes.
    is_regular: bool,
}

impl PaymentHeader {
    /// `in_call` is the payment that an MCP call has, as JSON or in base64.
    pub(crate) fn read(headers: &HeaderMap, in_call: Option<&str>) -> Result<Self, InvalidPayment> {
        let in_call = in_call.map(|text| match text.trim_start().starts_with('{') {
            true => encoding::encode_text(text.as_bytes()),
            false => text.to_owned(),
        });
        let values = NAMES.into_iter().flat_map(|name| headers.get_all(name)).map(|value| value.as_bytes());
        let mut all = values.chain(in_call.as_deref().map(str::as_bytes)).map(Self::decode);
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
        let as_sent = str::from_utf8(&self.sent).ok().and_then(|json| Payload::parse(json).ok());
        Some(as_sent.map_or_else(|| Payload::parse(self.mended()), Ok)?)
            .filter(|payload| !payload.is_of_both_classes())
            .ok_or(InvalidPayment("the payment names two schemes"))
    }

    /// Rewrites each payment header in the prescribed form, so that the paywall reads what we read.
    pub(crate) fn normalize(&self, headers: &mut HeaderMap) {
        for name in NAMES {
            if !self.is_regular && headers.contains_key(&name) {
                headers.insert(name, encoding::encode(&self.sent));
            }
        }
    }

    fn decode(value: &[u8]) -> Result<Self, InvalidPayment> {
        if value.len() > MAX_BYTES {
            return Err(InvalidPayment("the payment header is over 64 KiB"));
        }
        let regular = encoding::decode_standard(value);
        let is_regular = regular.is_some();
        let sent = regular.map_or_else(|| decode_irregular(value), Ok)?;
        Ok(Self { sent, mended: OnceLock::new(), is_regular })
    }

    fn mended(&self) -> &str {
        self.mended.get_or_init(|| mend_json(&self.sent).into_owned())
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let meaning = |it: &Self| json::digest(it.mended()).ok();
        self.mended() == other.mended() || meaning(self).is_some_and(|ours| Some(ours) == meaning(other))
    }
}

/// Some decoders take `-` and `_` for digits, and others skip them. Whichever gives JSON is meant.
fn decode_irregular(value: &[u8]) -> Result<Vec<u8>, InvalidPayment> {
    let is_json = |json: &Vec<u8>| serde_json::from_str::<IgnoredAny>(&mend_json(json)).is_ok();
    if let Some(json) = encoding::decode(value.trim_ascii()).filter(is_json) {
        return Ok(json);
    }
    match [true, false]
        .map(|has_url_digits| encoding::decode_to_padding(value, has_url_digits).filter(is_json))
    {
        [Some(one), Some(other)] if one != other => {
            Err(InvalidPayment("the payment's base64 can be read in two ways"))
        }
        [one, other] => one.or(other).ok_or(InvalidPayment("the payment is not base64 of JSON")),
    }
}

impl Authorization {
    /// The payment in a request's `PAYMENT-SIGNATURE` or `X-PAYMENT` header, under its own terms. `None` if there is
    /// none, or the layer would refuse it as malformed.
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        Self::offered(headers, None)
    }

    pub(crate) fn offered(headers: &HeaderMap, in_call: Option<&str>) -> Option<Self> {
        PaymentHeader::read(headers, in_call).ok()?.payload().ok().map(Self::of)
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
