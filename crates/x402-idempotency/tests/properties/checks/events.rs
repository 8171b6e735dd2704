//! The search for `Last-Event-ID` in server-sent events.

use axum::body::Body;
use bytes::Bytes;
use http::Response;

use super::{
    dice::Dice,
    plain_layer::{self, PlainLayer},
};

/// A replay starts just after the first event with the id, however the stream is spelled.
pub fn resumes_after_the_event(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let (wanted, end) = (format!("1{}", dice.text("12é:")), dice.pick(&["\n", "\r\n", "\r"]));
    let (mut stream, mut offset) = (dice.pick(&["", "\u{feff}"]).to_owned(), None);
    for _ in 0..dice.below(6) {
        let mut id = None;
        for _ in 0..dice.below(4) {
            let other = format!("1{}", dice.text("12é:"));
            let value = dice.pick(&[&wanted, &other]).clone();
            let field = dice.pick(&["id:", "id: ", "data: id: ", ": id: ", "ID: ", "idea: "]);
            stream += &format!("{field}{value}{end}");
            id = field.starts_with("id:").then_some(value).or(id);
        }
        stream += end;
        offset = offset.or((id.as_ref() == Some(&wanted)).then_some(stream.len()));
    }
    // An event that never ended was never had.
    stream += &format!("id: {wanted}{end}");
    assert_eq!(replay(stream.clone().into(), &wanted), stream[offset.unwrap_or(0)..]);
}

/// Whatever the body holds, a replay is an end of it.
pub fn any_body_keeps_its_end(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let mut body = b"id: 1\r\ndata: a\r\n\r\nid:2\n\n".repeat(3);
    dice.splice(&mut body);
    assert!(body.ends_with(&replay(body.clone().into(), dice.pick(&["1", "2"]))));
}

fn replay(events: Bytes, last_event_id: &str) -> Bytes {
    let request = || plain_layer::paying(plain_layer::payment().to_string());
    let response = Response::builder().header("content-type", "Text/Event-Stream; charset=utf-8");
    let mut replayed = Bytes::new();
    PlainLayer::run(async |layer| {
        layer
            .send_for(
                request().body(Body::empty()).unwrap(),
                plain_layer::paid(response.body(events.into()).unwrap()),
            )
            .await;
        let answer = layer
            .send(request().header("last-event-id", last_event_id.as_bytes()).body(Body::empty()).unwrap())
            .await;
        assert_eq!(answer.outcome(), "HIT");
        replayed = answer.body;
    });
    replayed
}
