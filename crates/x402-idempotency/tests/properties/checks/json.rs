//! JSON values, and the many ways to write one.

use std::collections::BTreeMap;

use serde_json::Value;

use super::dice::Dice;

/// Two of these are equal exactly when they should be one request.
#[derive(Clone, Debug, PartialEq)]
pub enum Json {
    /// A number as it is written, or `null`, `true` or `false`.
    Literal(String),
    Text(String),
    Array(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

const LITERALS: [&str; 12] =
    ["null", "true", "false", "0", "-0", "1", "1.0", "1e0", "12", "-1", "18446744073709551617", "0.10"];
pub const ALPHABET: &str = "aA1-\"\\/\n é😀";

impl Json {
    pub fn any(dice: &mut Dice<'_>, depth: usize) -> Self {
        match dice.below(if depth == 0 { 2 } else { 5 }) {
            0 => Self::Literal(dice.pick(&LITERALS).to_owned()),
            1 => Self::Text(dice.text(ALPHABET)),
            2 => Self::Array(dice.several(3, |dice| Self::any(dice, depth - 1))),
            _ => Self::Object(dice.several(3, |dice| (dice.text(ALPHABET), Self::any(dice, depth - 1)))),
        }
    }

    pub fn of(value: &Value) -> Self {
        match value {
            Value::String(text) => Self::Text(text.clone()),
            Value::Array(items) => Self::Array(items.iter().map(Self::of).collect()),
            Value::Object(members) => {
                Self::Object(members.iter().map(|(key, value)| (key.clone(), Self::of(value))).collect())
            }
            literal => Self::Literal(literal.to_string()),
        }
    }

    /// With any key order, white space and escapes.
    pub fn spell(&self, dice: &mut Dice<'_>) -> String {
        let core = match self {
            Self::Literal(literal) => literal.clone(),
            Self::Text(text) => quote(text, dice),
            Self::Array(items) => {
                format!("[{}]", items.iter().map(|item| item.spell(dice)).collect::<Vec<_>>().join(","))
            }
            Self::Object(members) => {
                let spell =
                    |(key, value): (&String, &Self)| format!("{}:{}", quote(key, dice), value.spell(dice));
                let mut members: Vec<_> = members.iter().map(spell).collect();
                dice.shuffle(&mut members);
                format!("{{{}}}", members.join(","))
            }
        };
        let space = dice.pick(&["", " ", "\n", "\r\n\t"]);
        format!("{space}{core}{space}")
    }
}

pub fn quote(text: &str, dice: &mut Dice<'_>) -> String {
    let escaped =
        |hex: fn(u16) -> String| format!("\"{}\"", text.encode_utf16().map(hex).collect::<String>());
    match dice.below(6) {
        4 => escaped(|unit| format!("\\u{unit:04x}")),
        5 => escaped(|unit| format!("\\u{unit:04X}")),
        3 => Value::from(text).to_string().replace('/', "\\/"),
        _ => Value::from(text).to_string(),
    }
}
