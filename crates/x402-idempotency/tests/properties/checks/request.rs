//! What a request means, and the many ways to write it.

use std::collections::{BTreeMap, VecDeque};

use axum::body::Body;
use http::{Request, header::CONTENT_TYPE};

use super::{dice::Dice, json::Json, plain_layer};

/// Two of these are equal exactly when they should be one purchase.
#[derive(Debug)]
pub struct Meaning {
    method: &'static str,
    amount: &'static str,
    payer: &'static str,
    path: Vec<String>,
    query: Parameters,
    content: Content,
}

/// The values of each name, in order. `None` is a name with no `=`.
type Parameters = BTreeMap<String, VecDeque<Option<String>>>;

#[derive(Debug, PartialEq)]
enum Content {
    Nothing,
    Json(Json),
    Form(Parameters),
    Multipart(Vec<String>),
    Text(String),
}

const URL_ALPHABET: &str = "aA1 +/&=%?é";

impl Meaning {
    pub fn any(dice: &mut Dice<'_>) -> Self {
        Self {
            method: dice.pick(&["POST", "PUT"]),
            amount: dice.pick(&["1000", "100", "10000"]),
            payer: dice.pick(&["be11a", "be11b"]),
            path: (0..=dice.below(3)).map(|_| dice.text(URL_ALPHABET)).collect(),
            query: parameters(dice),
            content: match dice.below(8) {
                0 => Content::Nothing,
                1 => Content::Text(format!("{}.", dice.text("a1 \n{}"))),
                2 => Some(parameters(dice))
                    .filter(|form| !form.is_empty())
                    .map_or(Content::Nothing, Content::Form),
                3 => Content::Multipart(dice.several(3, |dice| dice.text("a-\r\n"))),
                _ => Content::Json(Json::any(dice, 3)),
            },
        }
    }

    /// The parts that a 409 should name.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let parts = [
            ("amount", self.amount != other.amount),
            ("payer", self.payer != other.payer),
            ("method", self.method != other.method),
            ("path", self.path != other.path),
            ("query", self.query != other.query),
            ("media_type", self.content.media_type() != other.content.media_type()),
            ("body", self.content != other.content),
        ];
        parts.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect()
    }

    pub fn spell(&self, dice: &mut Dice<'_>) -> Request<Body> {
        let mut payment = plain_layer::payment();
        payment["accepted"]["amount"] = self.amount.into();
        payment["payload"]["authorization"]["from"] = format!("0x{}", dice.any_case(self.payer)).into();
        payment["payload"]["authorization"]["nonce"] = format!("0x{:x}", dice.byte()).into();

        let path: Vec<_> = self.path.iter().map(|segment| percent_encode(segment, dice)).collect();
        let mut target = format!("/{}", path.join("/"));
        if !self.query.is_empty() || dice.flip() {
            target = format!("{target}?{}", spell_parameters(&self.query, dice));
        }
        let mut media_type = dice.any_case(self.content.media_type());
        media_type += dice.pick(&["", ";charset=utf-8", "; Charset=\"UTF-8\"", " ; charset=UTF-8"]);
        let body = match &self.content {
            Content::Nothing => String::new(),
            Content::Text(text) => text.clone(),
            Content::Json(json) => json.spell(dice),
            Content::Form(form) => spell_parameters(form, dice),
            Content::Multipart(parts) => {
                let boundary = format!("{}Z{}", dice.text("-"), dice.text("bB1-"));
                let quote = dice.pick(&["", "\""]);
                media_type += &format!("; boundary={quote}{boundary}{quote}");
                let parts = parts.iter().map(|part| format!("--{boundary}\r\nname: a\r\n\r\n{part}\r\n"));
                format!("{}--{boundary}--\r\n", parts.collect::<String>())
            }
        };
        let request = plain_layer::paying(payment.to_string()).method(self.method).uri(target);
        request.header(CONTENT_TYPE, media_type).body(body.into()).unwrap()
    }
}

impl Content {
    fn media_type(&self) -> &'static str {
        match self {
            Self::Nothing => "",
            Self::Json(_) => "application/json",
            Self::Form(_) => "application/x-www-form-urlencoded",
            Self::Multipart(_) => "multipart/form-data",
            Self::Text(_) => "text/plain",
        }
    }
}

fn parameters(dice: &mut Dice<'_>) -> Parameters {
    dice.several(3, |dice| {
        let values = (0..=dice.below(2)).map(|_| dice.flip().then(|| dice.text(URL_ALPHABET))).collect();
        (format!("n{}", dice.text("aA &=")), values)
    })
}

/// Names interleave in any order, and each keeps the order of its values.
fn spell_parameters(parameters: &Parameters, dice: &mut Dice<'_>) -> String {
    let mut names: Vec<_> = parameters.iter().flat_map(|(name, values)| vec![name; values.len()]).collect();
    dice.shuffle(&mut names);
    let mut unwritten = parameters.clone();
    let spell = |name: &String| match unwritten.get_mut(name).unwrap().pop_front().unwrap() {
        Some(value) => format!("{}={}", percent_encode(name, dice), percent_encode(&value, dice)),
        None => percent_encode(name, dice),
    };
    names.into_iter().map(spell).collect::<Vec<_>>().join("&")
}

fn percent_encode(text: &str, dice: &mut Dice<'_>) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() && !dice.flip() {
        true => char::from(byte).to_string(),
        false => dice.any_case(&format!("%{byte:02x}")),
    };
    text.bytes().map(encode).collect()
}
