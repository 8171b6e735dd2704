//! Finds where a stream of server-sent events goes on after the last event that a buyer has.

use http::{HeaderMap, header};

/// Looks for the end of the first event with one id, in a body that comes in pieces.
pub(crate) struct EventSearch<'a> {
    wanted: &'a [u8],
    /// The start of the current line: enough to tell whether it gives the wanted id.
    line: Vec<u8>,
    is_first_line: bool,
    follows_return: bool,
    has_wanted_id: bool,
    length: u64,
    is_found: bool,
}

impl<'a> EventSearch<'a> {
    /// `None` unless the request has a `Last-Event-ID`, and the response is events that can be read.
    pub(crate) fn new(request: &'a HeaderMap, response: &HeaderMap) -> Option<Self> {
        let wanted = request.get("last-event-id")?.as_bytes().trim_ascii();
        let media_type: mime::Mime = response.get(header::CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
        let is_events = media_type.essence_str() == "text/event-stream";
        (is_events && !wanted.is_empty() && !response.contains_key(header::CONTENT_ENCODING)).then_some(
            Self {
                wanted,
                line: Vec::new(),
                is_first_line: true,
                follows_return: false,
                has_wanted_id: false,
                length: 0,
                is_found: false,
            },
        )
    }

    /// Returns whether it wants more.
    pub(crate) fn feed(&mut self, data: &[u8]) -> bool {
        for &byte in data {
            let completes_line_end = std::mem::take(&mut self.follows_return) && byte == b'\n';
            if self.is_found && !completes_line_end {
                return false;
            }
            self.length += 1;
            match byte {
                _ if completes_line_end => {}
                b'\r' | b'\n' => self.end_line(byte),
                // Longer than the wanted line can be, with its byte order mark.
                _ if self.line.len() > self.wanted.len() + 8 => {}
                _ => self.line.push(byte),
            }
        }
        true
    }

    /// How many bytes the buyer already has. If its event was not found, it gets them all.
    pub(crate) fn offset(&self) -> u64 {
        if self.is_found { self.length } else { 0 }
    }

    fn end_line(&mut self, byte: u8) {
        self.follows_return = byte == b'\r';
        let is_first_line = std::mem::take(&mut self.is_first_line);
        let line =
            self.line.strip_prefix("\u{feff}".as_bytes()).filter(|_| is_first_line).unwrap_or(&self.line);
        match line {
            b"" => self.is_found = self.has_wanted_id,
            b"id" => self.has_wanted_id = false,
            [b'i', b'd', b':', b' ', id @ ..] | [b'i', b'd', b':', id @ ..] => {
                self.has_wanted_id = id == self.wanted
            }
            _ => {}
        }
        self.line.clear();
    }
}
