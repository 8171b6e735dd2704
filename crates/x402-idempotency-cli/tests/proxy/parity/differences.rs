//! The differences that `docs/proxy.md` states. Any other is a fault of the proxy's, so add none without the manual.

use serde_json::{Value, json};

use super::{
    journal::{APP_IS_ASKED, BUYER_IS_ANSWERED, Event, FACILITATOR_IS_CALLED, compare, outline},
    step::Step,
};

/// Describes what else differs, in a step or before the first.
pub fn unlisted(step: Option<&Step>, mut alone: Vec<Event>, mut proxied: Vec<Event>) -> Vec<String> {
    if step.is_some_and(Step::is_upfront) {
        an_upfront_payment_is_verified_first(&mut proxied);
    }
    if !alone.iter().map(Event::kind).eq(proxied.iter().map(Event::kind)) {
        let (alone, proxied) = (outline(&alone), outline(&proxied));
        return vec![format!("the events differ\n  alone: {alone}\n  behind the proxy: {proxied}")];
    }
    let (is_protected, mut found) = (step.is_some_and(Step::is_protected), Vec::new());
    for (alone, proxied) in alone.iter_mut().zip(&mut proxied) {
        each_hop_frames_its_own_messages(alone);
        each_hop_frames_its_own_messages(proxied);
        the_app_gets_forwarding_headers(alone);
        the_facilitator_is_asked_for_no_compression(alone);
        if is_protected {
            a_protected_request_has_a_key_and_no_compression(alone, proxied);
            a_protected_response_is_marked(alone);
            the_facilitator_is_not_told_the_identifier(alone);
        }
        a_challenge_declares_the_identifier(alone, proxied);
        found.extend(compare(&format!("{}: ", alone.kind()), Some(&alone.0), Some(&proxied.0)));
    }
    found
}

fn each_hop_frames_its_own_messages(event: &mut Event) {
    event.remove_headers(&["connection", "keep-alive", "transfer-encoding"]);
    if event.is_between_paywall_and_facilitator() || event.status() == Some(204) {
        event.remove_headers(&["content-length"]);
    }
    if event.is_call("/supported") {
        event.remove_headers(&["content-type"]);
    }
}

fn the_app_gets_forwarding_headers(alone: &mut Event) {
    if alone.kind() == APP_IS_ASKED {
        let headers = &mut alone.0["headers"];
        headers["x-forwarded-for"] = json!(["127.0.0.1"]);
        headers["x-forwarded-host"] = headers["host"].clone();
        headers["x-forwarded-proto"] = json!(["http"]);
    }
}

/// The client repeats the declaration in its payment.
fn a_challenge_declares_the_identifier(alone: &Event, proxied: &mut Event) {
    for place in ["/headers/payment-required/0", "/headers/payment-signature/0"] {
        let (Some(alone), Some(proxied)) = (alone.0.pointer(place), proxied.0.pointer_mut(place)) else {
            continue;
        };
        let is_added = alone["extensions"].get("payment-identifier").is_none()
            && proxied["extensions"]["payment-identifier"]["info"] == json!({ "required": false });
        if is_added {
            remove_identifier(proxied);
        }
    }
}

fn a_protected_request_has_a_key_and_no_compression(alone: &mut Event, proxied: &mut Event) {
    if alone.kind() == APP_IS_ASKED && alone.has_payment() {
        alone.0["headers"]["accept-encoding"] = json!(["identity"]);
        proxied.remove_headers(&["x-purchase-key"]);
    }
}

fn a_protected_response_is_marked(alone: &mut Event) {
    if alone.kind() == BUYER_IS_ANSWERED && alone.receipt()["success"] == true {
        alone.0["headers"]["x-accel-buffering"] = json!(["no"]);
        if alone.status() < Some(500) {
            alone.0["headers"]["x-payment-identifier-cache"] = json!(["MISS"]);
        }
    }
}

fn the_facilitator_is_asked_for_no_compression(alone: &mut Event) {
    if alone.kind() == FACILITATOR_IS_CALLED {
        alone.remove_headers(&["accept-encoding"]);
    }
}

fn the_facilitator_is_not_told_the_identifier(alone: &mut Event) {
    if let Some(payment) = alone.0.pointer_mut("/body/paymentPayload") {
        remove_identifier(payment);
    }
}

fn an_upfront_payment_is_verified_first(proxied: &mut Vec<Event>) {
    let is_pair = |pair: &[Event]| pair[0].is_call("/verify") && pair[1].is_call("/settle");
    if let Some(index) = proxied.windows(2).position(is_pair) {
        proxied.remove(index);
    }
}

/// Removes `extensions` too, if it had nothing else.
fn remove_identifier(message: &mut Value) {
    if let Some(Value::Object(extensions)) = message.get_mut("extensions")
        && extensions.remove("payment-identifier").is_some()
        && extensions.is_empty()
    {
        message.as_object_mut().unwrap().remove("extensions");
    }
}
