//! The values of settings, each read so that a wrong one is named.

use std::time::Duration;

use http::HeaderName;
use serde::Deserialize;
use x402_idempotency::Part;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub(super) enum Identifier {
    Required,
    Optional,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Replay {
    SamePayer,
    SamePayload,
    FreshProof,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(transparent)]
pub(super) struct LeftOut(#[serde(with = "PartName")] pub(super) Part);

#[derive(Deserialize)]
#[serde(remote = "Part", rename_all = "snake_case")]
enum PartName {
    Body,
    Credentials,
    Scheme,
    Network,
    Asset,
    Amount,
    Recipient,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Header(pub(super) HeaderName);

impl TryFrom<String> for Header {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.try_into().map(Self).map_err(|_| "expected the name of an HTTP header")
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Period(pub(super) Duration);

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let period = humantime::parse_duration(&text);
        period.map(Self).map_err(|error| format!("expected a duration such as \"30s\" or \"24h\": {error}"))
    }
}
