//! Reads JSON-RPC messages a byte at a time, so that one of any length takes no memory.

use http::{HeaderMap, header};
use mime::Mime;

use crate::base::is_encoded;

/// How a body holds its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framing {
    Json,
    Events,
}

impl Framing {
    /// `None` for a body that cannot be read as either.
    pub(crate) fn of(headers: &HeaderMap) -> Option<Self> {
        let media: Mime = headers.get(header::CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
        let is_json = media.subtype().as_str().starts_with("json") || media.suffix() == Some(mime::JSON);
        match media.essence_str() {
            _ if is_encoded(headers) => None,
            "text/event-stream" => Some(Self::Events),
            _ => is_json.then_some(Self::Json),
        }
    }
}

/// What a byte belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Place {
    /// The value of the message's `id`.
    Id,
    #[default]
    Elsewhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MessageKind {
    /// A request or a notification. A server may send its own before it replies.
    Request,
    Reply,
}

/// Passes over a body's messages. It checks no syntax: what is not JSON gets some answer, and no panic.
pub(crate) struct Scanner {
    /// `None` for a body that is one message.
    line: Option<EventLine>,
    follows_return: bool,
    message: Message,
    /// Whether any reply had an `error`, or a result with `isError` or that asks for input.
    pub(crate) has_failed: bool,
    /// Whether an event with a whole reply has ended.
    pub(crate) has_replied: bool,
}

#[derive(Clone, Copy)]
enum EventLine {
    /// This much of `data:` has come.
    Start(usize),
    Data,
    Other,
}

impl Scanner {
    pub(crate) fn new(framing: Framing) -> Self {
        Self {
            line: (framing == Framing::Events).then_some(EventLine::Start(0)),
            follows_return: false,
            message: Message::default(),
            has_failed: false,
            has_replied: false,
        }
    }

    /// Of the current message, once that has shown.
    pub(crate) fn kind(&self) -> Option<MessageKind> {
        self.message.kind
    }

    pub(crate) fn step(&mut self, byte: u8) -> Place {
        const DATA: &[u8] = b"data:";

        let completes_line_end = std::mem::replace(&mut self.follows_return, byte == b'\r') && byte == b'\n';
        self.line = Some(match (self.line, byte) {
            (Some(_), _) if completes_line_end => return Place::Elsewhere,
            (Some(EventLine::Start(0)), b'\r' | b'\n') => {
                let ended = std::mem::take(&mut self.message);
                self.has_replied |= ended.kind == Some(MessageKind::Reply) && ended.depth == 0;
                EventLine::Start(0)
            }
            // The second is a byte-order mark.
            (Some(_), b'\r' | b'\n') | (Some(EventLine::Start(0)), 0xef | 0xbb | 0xbf) => EventLine::Start(0),
            (Some(EventLine::Start(4)), b':') => EventLine::Data,
            (Some(EventLine::Start(at)), _) if DATA.get(at) == Some(&byte) => EventLine::Start(at + 1),
            (Some(EventLine::Start(_) | EventLine::Other), _) => EventLine::Other,
            (Some(EventLine::Data) | None, _) => {
                let place = self.message.step(byte);
                self.has_failed |= self.message.has_failed;
                return place;
            }
        });
        Place::Elsewhere
    }
}

#[derive(Default)]
struct Message {
    depth: usize,
    is_quoted: bool,
    is_escaped: bool,
    /// The start of the latest string: enough to tell the keys that matter.
    text: Vec<u8>,
    /// Of the outermost object's current value.
    place: Place,
    is_in_result: bool,
    awaited: Option<Sign>,
    kind: Option<MessageKind>,
    has_failed: bool,
}

/// A key whose value can say that the call failed.
enum Sign {
    Error,
    IsError,
    ResultType,
}

impl Message {
    fn step(&mut self, byte: u8) -> Place {
        if self.is_quoted {
            self.is_quoted = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            if self.is_quoted && self.text.len() < 16 {
                self.text.push(byte);
            }
            self.has_failed |=
                !self.is_quoted && self.awaited.take().is_some() && self.text == b"input_required";
            return self.place();
        }
        if byte.is_ascii_whitespace() {
            return Place::Elsewhere;
        }
        self.has_failed |= match self.awaited.take() {
            Some(Sign::Error) => byte != b'n',
            Some(Sign::IsError) => byte == b't',
            Some(Sign::ResultType) if byte == b'"' => {
                self.awaited = Some(Sign::ResultType);
                false
            }
            Some(Sign::ResultType) | None => false,
        };
        match byte {
            b'{' | b'[' => self.depth = self.depth.saturating_add(1),
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            b':' => self.begin_value(),
            b',' if self.depth == 1 => self.place = Place::Elsewhere,
            b',' => {}
            _ => {
                self.is_quoted = byte == b'"';
                self.text.clear();
                return self.place();
            }
        }
        Place::Elsewhere
    }

    fn place(&self) -> Place {
        if self.depth == 1 { self.place } else { Place::Elsewhere }
    }

    fn begin_value(&mut self) {
        if self.depth == 1 {
            self.is_in_result = self.text == b"result";
        }
        match (self.depth, &self.text[..]) {
            (1, b"id") => self.place = Place::Id,
            (1, b"method" | b"params") => self.kind = Some(MessageKind::Request),
            (1, b"result") => self.kind = Some(MessageKind::Reply),
            (1, b"error") => (self.kind, self.awaited) = (Some(MessageKind::Reply), Some(Sign::Error)),
            (2, b"isError") if self.is_in_result => self.awaited = Some(Sign::IsError),
            (2, b"resultType") if self.is_in_result => self.awaited = Some(Sign::ResultType),
            _ => {}
        }
    }
}
