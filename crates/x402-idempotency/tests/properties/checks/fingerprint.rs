//! The fingerprint.

use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

use super::{
    dice::Dice,
    json::Json,
    plain_layer::{self, PlainLayer},
    request::Meaning,
};

/// A respelling replays, and a request that is one choice away conflicts on just the parts that differ.
pub fn matches_by_meaning(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let (place, new) = (dice.below(256), dice.byte());
    let mut choices = dice.0.to_vec();
    let first = Meaning::any(dice);
    choices.truncate(choices.len() - dice.0.len());
    if let Some(place) = place.checked_rem(choices.len()) {
        choices[place] = new;
    }
    let second = Meaning::any(&mut Dice(&choices));
    PlainLayer::run(async |layer| {
        assert_eq!(layer.send(first.spell(dice)).await.outcome(), "MISS");
        let retry = layer.send(first.spell(dice)).await;
        assert_eq!(retry.outcome(), "HIT", "{first:?}: {retry:?}");

        let answer = layer.send(second.spell(dice)).await;
        match first.differences(&second) {
            same if same.is_empty() => assert_eq!(answer.outcome(), "HIT"),
            parts => {
                assert_eq!(answer.status, 409, "{first:?} matches {second:?}");
                assert_eq!(answer.problem()["differs"], json!(parts), "{first:?} and {second:?}");
            }
        }
        assert_eq!(layer.paywall_calls(), 1);
    });
}

const MEDIA_TYPES: [&str; 5] = [
    "application/json",
    "application/ld+json; charset=\"iso-8859-1\"",
    "application/x-www-form-urlencoded",
    "multipart/form-data; boundary=b",
    "text/plain",
];

/// Any target, media type and body match themselves. An edited body matches only as the same JSON.
pub fn raw_requests(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let declared = dice.pick(&MEDIA_TYPES);
    let mut media_type = declared.as_bytes().to_vec();
    let mut target = b"/a%2Fb/?q[]=1+2&q".to_vec();
    match dice.below(4) {
        2 => dice.splice(&mut media_type),
        3 => dice.splice(&mut target),
        _ => {}
    }
    let mut body = Json::any(dice, 3).spell(dice).into_bytes();
    dice.splice(&mut body);
    let mut edited = body.clone();
    dice.splice(&mut edited);

    let request = |body: &[u8]| {
        let request = plain_layer::paying(plain_layer::payment().to_string()).uri(&*target);
        request.header(CONTENT_TYPE, &*media_type).body(body.to_vec().into())
    };
    let Ok(first) = request(&body) else { return };
    PlainLayer::run(async |layer| {
        match &*layer.send(first).await.outcome() {
            "body_too_large" => return assert_eq!(layer.paywall_calls(), 0),
            outcome => assert_eq!(outcome, "MISS"),
        }
        assert_eq!(layer.send(request(&body).unwrap()).await.outcome(), "HIT");
        let matches = layer.send(request(&edited).unwrap()).await.outcome() == "HIT";
        if matches && body != edited && media_type == declared.as_bytes() {
            assert_ne!(declared, "text/plain");
            if declared.contains("json") {
                assert_eq!(parse(&body), parse(&edited));
            }
        }
    });
}

fn parse(json: &[u8]) -> Value {
    serde_json::from_str(str::from_utf8(json).unwrap().trim_start_matches('\u{feff}')).unwrap()
}
