//! What the buyer, the app and the facilitator saw in one run, as `tests/node/src/parity/journal.ts` writes it.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

pub const APP_IS_ASKED: &str = "app is asked";
pub const BUYER_IS_ANSWERED: &str = "buyer is answered";
pub const FACILITATOR_IS_CALLED: &str = "facilitator is called";
pub const PAYWALL_IS_ANSWERED: &str = "paywall is answered";

pub struct Journal {
    /// What came before the first step.
    pub start: Vec<Event>,
    pub steps: Vec<Vec<Event>>,
}

/// One line. The x402 headers and the bodies of calls to the facilitator are read as the JSON that they hold.
pub struct Event(pub Value);

impl Journal {
    pub fn read(path: &Path) -> Self {
        let mut journal = Self { start: Vec::new(), steps: Vec::new() };
        for event in std::fs::read_to_string(path).unwrap().lines().map(Event::parse) {
            if event.kind() == "step" {
                journal.steps.push(Vec::new());
            } else {
                journal.steps.last_mut().unwrap_or(&mut journal.start).push(event);
            }
        }
        journal
    }
}

impl Event {
    fn parse(line: &str) -> Self {
        let mut event = Self(serde_json::from_str(line).unwrap());
        for name in ["payment-required", "payment-signature", "payment-response"] {
            if let Some(value) = event.0.pointer_mut(&format!("/headers/{name}/0")) {
                *value = serde_json::from_slice(&STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap();
            }
        }
        // Servers take this from a clock that the programs cannot stop.
        if let Some(date) = event.0.pointer_mut("/headers/date/0") {
            *date = "some date".into();
        }
        if event.is_between_paywall_and_facilitator()
            && let Ok(body) = serde_json::from_str(event.0["body"].as_str().unwrap())
        {
            event.0["body"] = body;
        }
        event
    }

    pub fn kind(&self) -> &str {
        self.0["event"].as_str().unwrap()
    }

    pub fn is_between_paywall_and_facilitator(&self) -> bool {
        [FACILITATOR_IS_CALLED, PAYWALL_IS_ANSWERED].contains(&self.kind())
    }

    pub fn is_call(&self, path: &str) -> bool {
        self.kind() == FACILITATOR_IS_CALLED && self.0["path"] == path
    }

    pub fn status(&self) -> Option<u64> {
        self.0["status"].as_u64()
    }

    pub fn receipt(&self) -> &Value {
        &self.0["headers"]["payment-response"][0]
    }

    pub fn has_payment(&self) -> bool {
        self.0["headers"].get("payment-signature").is_some()
    }

    pub fn remove_headers(&mut self, names: &[&str]) {
        if let Some(Value::Object(headers)) = self.0.get_mut("headers") {
            headers.retain(|name, _| !names.contains(&name.as_str()));
        }
    }

    fn summary(&self) -> String {
        let detail = ["path", "status", "error"].into_iter().find_map(|field| self.0.get(field));
        detail.map_or_else(|| self.kind().into(), |detail| format!("{} {detail}", self.kind()))
    }
}

/// Enough to follow a step by.
pub fn outline(events: &[Event]) -> String {
    events.iter().map(Event::summary).collect::<Vec<_>>().join(", ")
}

/// Describes each place where the two differ.
pub fn compare(place: &str, alone: Option<&Value>, proxied: Option<&Value>) -> Vec<String> {
    match (alone, proxied) {
        _ if alone == proxied => Vec::new(),
        (Some(Value::Object(alone)), Some(Value::Object(proxied))) => {
            let keys = alone.keys().chain(proxied.keys().filter(|key| !alone.contains_key(*key)));
            keys.flat_map(|key| compare(&format!("{place}/{key}"), alone.get(key), proxied.get(key)))
                .collect()
        }
        (Some(Value::Array(alone)), Some(Value::Array(proxied))) if alone.len() == proxied.len() => alone
            .iter()
            .zip(proxied)
            .flat_map(|(one, other)| compare(place, Some(one), Some(other)))
            .collect(),
        _ => {
            let show = |value: Option<&Value>| value.map_or_else(|| "absent".into(), Value::to_string);
            vec![format!("{place} should be {}, but is {}", show(alone), show(proxied))]
        }
    }
}
