//! Printing. Most of a purchase is text that its buyer chose, so nothing but printable ASCII gets out.

use std::io::{self, Write};

use serde_json::Value;

/// Room for a transaction hash on any chain.
const WIDEST_CELL: usize = 100;

/// How a command that worked ends.
pub enum Ending {
    Done,
    /// There is a warning, or the purchase is still unresolved.
    NeedsAttention,
}

#[derive(Clone, Copy)]
pub enum Output {
    Table,
    Json,
}

impl Output {
    /// Prints one of two forms of an answer. `text` must have come through [`table`] or [`as_text`].
    pub fn print(self, json: &Value, text: &str) -> io::Result<()> {
        match self {
            Self::Json => writeln!(io::stdout(), "{}", ascii_json(json)),
            Self::Table => writeln!(io::stdout(), "{text}"),
        }
    }
}

/// Spells out whatever a terminal could act on, or a reader mistake for other letters.
pub fn as_text(text: &str) -> String {
    escape(text, |other| other.escape_default().to_string())
}

pub fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> String {
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|text| cell(text))).collect();
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; COLUMNS]| {
        let padded: String = row.iter().zip(widths).map(|(text, width)| format!("{text:width$}  ")).collect();
        padded.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn cell(text: &str) -> String {
    let mut text = as_text(text);
    if text.len() > WIDEST_CELL {
        text.replace_range(WIDEST_CELL - 3.., "...");
    }
    text
}

/// JSON escapes only the first 32 control characters by itself.
pub fn ascii_json(json: &Value) -> String {
    escape(&json.to_string(), |other| {
        other.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
    })
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            ' '..='~' => escaped.push(character),
            other => escaped.push_str(&spell(other)),
        }
    }
    escaped
}
