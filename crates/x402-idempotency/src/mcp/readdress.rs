//! Gives a reply another `id`, since a client waits for its own.

use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures_util::stream;
use http::header::CONTENT_LENGTH;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};

use super::scan::{Framing, MessageKind, Place, Scanner};

/// Changes no other byte, and reads the body no faster than it is taken.
pub(crate) fn readdress(mut response: Response, id: Bytes) -> Response {
    let Some(framing) = Framing::of(response.headers()) else { return response };
    response.headers_mut().remove(CONTENT_LENGTH);
    let editor = Editor { scanner: Scanner::new(framing), id, held: Vec::new(), id_length: 0, was_id: false };
    response.map(|source| {
        let frames = stream::unfold(Some((source, editor)), async |state| {
            let (mut source, mut editor) = state?;
            let Some(frame) = source.frame().await else {
                return (!editor.held.is_empty()).then(|| (Ok(Frame::data(editor.held.into())), None));
            };
            Some((frame.map(|frame| frame.map_data(|data| editor.edit(&data))), Some((source, editor))))
        });
        Body::new(StreamBody::new(frames))
    })
}

/// How far past an `id` the key may be that shows whether its message is a reply.
const MAX_HELD_BYTES: usize = 64 * 1024;

struct Editor {
    scanner: Scanner,
    id: Bytes,
    /// An `id` and what follows it, until the message shows its kind. A server's own request keeps its `id`.
    held: Vec<u8>,
    id_length: usize,
    was_id: bool,
}

impl Editor {
    fn edit(&mut self, data: &[u8]) -> Bytes {
        let mut edited = Vec::with_capacity(data.len());
        for &byte in data {
            let is_id = self.scanner.step(byte) == Place::Id;
            let starts_id = !std::mem::replace(&mut self.was_id, is_id) && is_id;
            if starts_id {
                edited.append(&mut self.held);
                self.id_length = 0;
            }
            if !is_id && self.held.is_empty() {
                edited.push(byte);
                continue;
            }
            self.held.push(byte);
            self.id_length += usize::from(is_id);
            match self.scanner.kind() {
                _ if is_id => {}
                Some(MessageKind::Reply) => {
                    edited.extend_from_slice(&self.id);
                    edited.extend(self.held.drain(..).skip(self.id_length));
                }
                None if self.held.len() - self.id_length < MAX_HELD_BYTES => {}
                Some(MessageKind::Request) | None => edited.append(&mut self.held),
            }
        }
        edited.into()
    }
}
