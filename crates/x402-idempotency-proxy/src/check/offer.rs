//! The ways to pay that a challenge offers.

use std::fmt;

use http::{HeaderMap, HeaderValue, header::WWW_AUTHENTICATE};
use http_auth::ChallengeParser;
use serde_json::{Value, json};
use x402_idempotency::{
    Authorization,
    guard::{is_passed_call, read_json},
    headers::PAYMENT_REQUIRED,
};

pub(super) struct Offer {
    /// The x402 challenge that it is in, or that came with it.
    pub(super) challenge: Value,
    /// As x402 has them. They are `null` for an MPP offer that is settled at no facilitator.
    pub(super) terms: Value,
    /// The parameters of its MPP challenge.
    pub(super) mpp: Option<Value>,
    /// In CAIP-2 form, where that is known.
    pub(super) network: String,
    pub(super) passes: bool,
}

impl Offer {
    pub(super) fn all_in(headers: &HeaderMap, body: &[u8]) -> Vec<Self> {
        let challenge =
            read_json(headers.get(PAYMENT_REQUIRED).map_or(body, HeaderValue::as_bytes)).unwrap_or_default();
        let accepts = challenge["accepts"].as_array().into_iter().flatten();
        let mut offers: Vec<_> = accepts.filter_map(|terms| Self::of_x402(&challenge, terms)).collect();
        let lists = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let all = lists.flat_map(|list| ChallengeParser::new(list).map_while(Result::ok));
        for mpp in all.filter(|it| it.scheme.eq_ignore_ascii_case("payment")) {
            let parameters =
                mpp.params.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.to_unescaped()));
            offers.push(Self::of_mpp(parameters.collect(), &offers));
        }
        offers
    }

    fn of_x402(challenge: &Value, terms: &Value) -> Option<Self> {
        let payment = json!({ "x402Version": 2, "accepted": terms, "payload": {} });
        Some(Self {
            network: Authorization::new(payment, Value::Null).ok()?.network().to_owned(),
            passes: is_passed_call(&json!({ "paymentRequirements": terms }).to_string()),
            challenge: challenge.clone(),
            terms: terms.clone(),
            mpp: None,
        })
    }

    fn of_mpp(parameters: Value, others: &[Self]) -> Self {
        let request =
            parameters["request"].as_str().and_then(|text| read_json(text.as_bytes())).unwrap_or_default();
        let details = &request["methodDetails"];
        let takes_authorization =
            details["credentialTypes"].as_array().is_some_and(|all| all.contains(&"authorization".into()));
        let passes =
            !(parameters["method"] == "evm" && parameters["intent"] == "charge" && takes_authorization);
        let network = format!("eip155:{}", details["chainId"]);
        // Only an x402 offer has the name and the version of the token, which a signature needs.
        let is_same_token = |other: &&Self| {
            let tokens = other.terms["asset"].as_str().zip(request["currency"].as_str());
            other.network == network && tokens.is_some_and(|(one, other)| one.eq_ignore_ascii_case(other))
        };
        let terms = json!({
            "scheme": "exact", "network": network, "asset": request["currency"], "amount": request["amount"],
            "payTo": request["recipient"], "extra": others.iter().find(is_same_token).map(|it| &it.terms["extra"]),
        });
        let (challenge, terms) = (json!({ "x402Version": 2 }), if passes { Value::Null } else { terms });
        Self { challenge, terms, mpp: Some(parameters), network, passes }
    }

    pub(super) fn has_facilitator(&self) -> bool {
        !self.terms.is_null()
    }

    /// `mppx` takes an x402 payment only with a nonce of its own making. Its MPP offer has the same facilitator.
    pub(super) fn is_bound_by_nonce(&self) -> bool {
        self.challenge["extensions"]["mppx"].is_object()
    }

    /// What a facilitator is chosen by.
    pub(super) fn kind(&self) -> HeaderValue {
        let terms = json!({ "scheme": self.terms["scheme"], "network": self.terms["network"] });
        let kind = json!({ "x402Version": self.challenge["x402Version"], "paymentRequirements": terms });
        kind.to_string().try_into().unwrap_or(HeaderValue::from_static("{}"))
    }
}

impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |value: &Value| format!("{:.64}", value.as_str().unwrap_or("?"));
        match &self.mpp {
            Some(mpp) if self.passes => {
                write!(f, "MPP's `{}/{}`", text(&mpp["method"]), text(&mpp["intent"]))
            }
            Some(_) => write!(f, "MPP's `evm/charge` on {:.64}", self.network),
            None => write!(f, "`{}` on {:.64}", text(&self.terms["scheme"]), self.network),
        }
    }
}
