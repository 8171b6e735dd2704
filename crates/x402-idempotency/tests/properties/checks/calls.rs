//! The reader of JSON-RPC calls and replies.

use std::convert::Infallible;

use axum::body::Body;
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Response};
use serde_json::json;
use x402_idempotency::{Authorization, Route, guard::ToolCall};

use super::{
    dice::Dice,
    payment::LOOSE,
    plain_layer::{self, Answer, PlainLayer},
};

/// However a reply is spelled and cut up, a retry gets the same bytes with its own `id`, unless it was a failure.
pub fn readdressed_unless_failed(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let ids = [(); 2].map(|()| match dice.flip() {
        true => json!(dice.text("\"\\},:é")).to_string(),
        false => (dice.below(2000) as i32 - 1000).to_string(),
    });
    let decoy = json!({ "id": dice.text("\"\\{}"), "isError": true, "error": ["\"id\":1"] });
    let (outcome, has_failed) = dice.pick(&[
        (format!(r#""result":{{"inner":{decoy},"isError":false}}"#), false),
        (format!(r#""result":[{decoy}],"error":null"#), false),
        (format!(r#""result":{{"inner":{decoy},"isError" : true}}"#), true),
        (r#""result":{"resultType":"complete","a":"input_required"}"#.to_owned(), false),
        (r#""result":{"resultType" : "input_required"}"#.to_owned(), true),
        (r#""error":{"code":1}"#.to_owned(), true),
    ]);
    let (in_events, end) = (dice.flip(), dice.pick(&["\n", "\r\n", "\r"]));
    let gap =
        dice.pick(&[String::new(), " ".into(), if in_events { format!("{end}data:") } else { end.into() }]);
    let mut members = [r#""jsonrpc":"2.0""#.to_owned(), format!(r#""id"{gap}:{gap}<ID>"#), outcome];
    dice.shuffle(&mut members);
    let mut reply = format!("{{{gap}{}{gap}}}", members.join(&format!("{gap},")));
    if in_events {
        let earlier =
            [r#": "id":1"#, "id: 1", r#"data: {"id":1,"method":"ping"}"#, r#"data:{"method":"a","id":"b"}"#];
        let earlier: String = dice.several(3, |dice| format!("{}{end}{end}", dice.pick(&earlier)));
        // A reader cannot wait to see whether a line feed follows the last return.
        reply =
            format!("{earlier}event: message{end}data: {reply}{end}{}", if end == "\r" { end } else { "\n" });
    }
    let calls = ids.each_ref().map(|id| format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"quote"}}"#).into());
    let retry = retry(calls, reply.replace("<ID>", &ids[0]).into(), in_events, 1 + dice.below(40));
    if has_failed {
        assert_eq!(retry.outcome(), "response_unavailable", "{reply}");
    } else {
        assert_eq!(retry.body, reply.replace("<ID>", &ids[1]));
    }
}

/// Damage brings a replay or a refusal, and never a second charge.
pub fn any_call_and_reply_are_taken(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let mut call =
        br#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"_meta":{"x402/payment":{}}}}"#.to_vec();
    let mut reply = b"data: {\"id\":1,\"result\":{\"isError\":false}}\n\n".to_vec();
    dice.splice(&mut call);
    dice.splice(&mut reply);
    if let Some(read) = ToolCall::read(&call) {
        assert!(matches!(read.id(), [b'"', .., b'"'] | [b'-' | b'0'..=b'9', ..]));
    }
    let retry = retry([call.clone().into(), call.into()], reply.into(), dice.flip(), 1 + dice.below(40));
    assert!(["HIT", "response_unavailable", "body_too_large"].contains(&&*retry.outcome()), "{retry:?}");
}

/// A payment in `_meta` is the same as an object, as JSON text and in base64, and a retry must repeat its arguments.
pub fn payment_is_read_in_any_form(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let json = plain_layer::payment().to_string();
    let mut base64 = STANDARD.encode(&json);
    base64.insert_str(dice.below(base64.len()), dice.pick(&["", "\r\n", " "]));
    let payment = dice.pick(&[json.clone(), json!(json).to_string(), json!(base64).to_string()]);
    let loose = [dice.pick(&LOOSE), dice.pick(&LOOSE)];
    let calls = [0, 1].map(|id| {
        let start = format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"_meta":{{"x402/payment":{payment}}},"a":"#
        );
        Bytes::from([start.as_bytes(), loose[id], b"}}"].concat())
    });
    let read = ToolCall::read(&calls[0]).unwrap().authorization(&HeaderMap::new()).unwrap();
    assert_eq!(read.digest(), Authorization::new(plain_layer::payment(), json!(null)).unwrap().digest());
    let retry = retry(calls, r#"{"id":0,"result":{}}"#.into(), false, 40);
    assert_eq!(retry.outcome(), if loose[0] == loose[1] { "HIT" } else { "identifier_conflict" });
}

fn retry(calls: [Bytes; 2], reply: Bytes, in_events: bool, chunk: usize) -> Answer {
    let [first, second] = calls.map(|call| {
        let request = plain_layer::paying(plain_layer::payment().to_string())
            .header("content-type", "application/json");
        request.body(Body::from(call)).unwrap()
    });
    let chunks: Vec<_> =
        reply.chunks(chunk).map(|chunk| Ok::<_, Infallible>(reply.slice_ref(chunk))).collect();
    let response = Response::builder()
        .header("content-type", if in_events { "text/event-stream" } else { "application/json" });
    let response = plain_layer::paid(response.body(Body::from_stream(stream::iter(chunks))).unwrap());
    let mut retry = None;
    PlainLayer::run_with(Route::new().json_rpc(), async |layer| {
        layer.send_for(first, response).await;
        retry = Some(layer.send(second).await);
        assert!(layer.paywall_calls() <= 1);
    });
    retry.unwrap()
}
