//! Who counts as the same caller, and the headers that say how long a response lasts.

use axum::{body::Body, extract::Request, response::Response};
use http::{HeaderValue, Method};

use super::{
    dice::Dice,
    plain_layer::{self, PlainLayer},
};

fn request(headers: impl IntoIterator<Item = (&'static str, HeaderValue)>) -> Request {
    let request = plain_layer::paying(plain_layer::payment().to_string()).method(Method::GET);
    headers
        .into_iter()
        .fold(request, |request, (name, value)| request.header(name, value))
        .body(Body::empty())
        .unwrap()
}

/// In any order and spacing, over any number of lines, and among those of analytics.
fn spell(cookies: &[(&str, String)], dice: &mut Dice<'_>) -> Request {
    let mut pairs: Vec<_> = cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
    pairs.extend(dice.several::<_, Vec<_>>(3, |dice| {
        format!("{}={}", dice.pick(&["_ga", "_ga_X", "AWSALB"]), dice.byte())
    }));
    dice.shuffle(&mut pairs);
    let text: String = pairs.iter().map(|pair| pair.clone() + dice.pick(&[";", "; ", " ;;", "\n"])).collect();
    request(text.lines().map(|line| ("cookie", line.parse().unwrap())))
}

pub fn only_other_cookies_are_another_caller(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let [ours, theirs] = [(); 2].map(|()| {
        let drawn = ["a", "b", "_gab"].map(|name| dice.flip().then(|| (name, dice.text("x=,"))));
        drawn.into_iter().flatten().collect::<Vec<_>>()
    });
    let [first, same, other] = [&ours, &ours, &theirs].map(|cookies| spell(cookies, dice));
    PlainLayer::run(async |layer| {
        layer.send(first).await;
        assert_eq!(layer.send(same).await.outcome(), "HIT");
        assert_eq!(
            layer.send(other).await.outcome(),
            if ours == theirs { "HIT" } else { "identifier_conflict" }
        );
    });
}

pub fn any_headers_replay_for_themselves(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let mut fields = |names: &[&'static str]| -> Vec<_> {
        dice.several(6, |dice| {
            let seeds = [
                "max-age=18446744073709551615",
                "Cookie, Accept, *",
                "a=1; sid=2",
                "Thu, 01 Jan 2026 12:01:00 GMT",
                "7",
            ];
            let mut value = dice.pick(&seeds).as_bytes().to_vec();
            dice.splice(&mut value);
            (dice.pick(names), HeaderValue::from_bytes(&value).unwrap_or(HeaderValue::from_static("")))
        })
    };
    let asked = fields(&["cookie", "authorization", "x-api-key", "accept"]);
    let mut response = plain_layer::paid(Response::new("goods".into()));
    for (name, value) in fields(&["vary", "cache-control", "expires", "age", "set-cookie"]) {
        response.headers_mut().append(name, value);
    }
    PlainLayer::run(async |layer| {
        layer.send_for(request(asked.clone()), response).await;
        let replay = layer.send(request(asked)).await;
        assert_eq!((replay.outcome(), replay.headers.get_all("age").iter().count()), ("HIT".into(), 1));
    });
}
