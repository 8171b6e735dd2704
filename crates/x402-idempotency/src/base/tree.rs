//! JSON that every decoder reads alike, as a tree that borrows its text.

use std::{borrow::Cow, cell::Cell, fmt, ops::Index};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Number, Value};
use smallvec::SmallVec;

use super::json::{JsonFault, MAX_DEPTH, ObjectKey, is_number_in_disguise};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Json<'a> {
    #[default]
    Null,
    Flag(bool),
    Number(Number),
    Text(Cow<'a, str>),
    List(Vec<Self>),
    /// In the order of the text. A key is borrowed from it unless it has escapes.
    Object(Vec<(Cow<'a, str>, Self)>),
}

impl<'a> Json<'a> {
    /// A duplicate key is refused, because decoders disagree on which one wins.
    pub(crate) fn parse(text: &'a str) -> Result<Self, JsonFault> {
        let (fault, mut parser) = (Cell::new(JsonFault::Syntax), serde_json::Deserializer::from_str(text));
        let json = Reader { text, fault: &fault, depth: 0 }.deserialize(&mut parser);
        json.and_then(|json| parser.end().map(|()| json)).map_err(|_| fault.get())
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub(crate) fn as_number(&self) -> Option<&Number> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    pub(crate) fn as_object(&self) -> Option<&[(Cow<'a, str>, Self)]> {
        if let Self::Object(members) = self { Some(members) } else { None }
    }

    pub(crate) fn to_value(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Flag(flag) => (*flag).into(),
            Self::Number(number) => number.clone().into(),
            Self::Text(text) => (**text).into(),
            Self::List(items) => items.iter().map(Self::to_value).collect(),
            Self::Object(members) => {
                members.iter().map(|(name, value)| (&**name, value.to_value())).collect()
            }
        }
    }
}

/// What is absent is `null`.
impl Index<&str> for Json<'_> {
    type Output = Self;

    fn index(&self, name: &str) -> &Self {
        let found = self.as_object().unwrap_or_default().iter().find(|(key, _)| key == name);
        found.map_or(&Self::Null, |(_, value)| value)
    }
}

#[derive(Clone, Copy)]
struct Reader<'r> {
    text: &'r str,
    fault: &'r Cell<JsonFault>,
    depth: usize,
}

impl Reader<'_> {
    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        match self.depth {
            MAX_DEPTH => Err(JsonFault::TooDeep.raise(self.fault)),
            depth => Ok(Self { depth: depth + 1, ..self }),
        }
    }
}

impl<'a> DeserializeSeed<'a> for Reader<'_> {
    type Value = Json<'a>;

    fn deserialize<D: de::Deserializer<'a>>(self, parser: D) -> Result<Json<'a>, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Reader<'_> {
    type Value = Json<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json<'a>, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Json<'a>, E> {
        Ok(Json::Flag(flag))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Json<'a>, E> {
        Ok(Json::Number(number.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Json<'a>, E> {
        Ok(Json::Number(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Json<'a>, E> {
        Ok(Number::from_f64(number).map_or(Json::Null, Json::Number))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Json<'a>, E> {
        Ok(Json::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json<'a>, E> {
        Ok(Json::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Json<'a>, A::Error> {
        let inner = self.deeper()?;
        std::iter::from_fn(|| items.next_element_seed(inner).transpose())
            .collect::<Result<_, _>>()
            .map(Json::List)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut entries: A) -> Result<Json<'a>, A::Error> {
        let mut key = entries.next_key::<ObjectKey<'a>>()?;
        if key.as_ref().is_some_and(|key| is_number_in_disguise(key, self.text.as_bytes())) {
            return entries.next_value::<String>()?.parse().map(Json::Number).map_err(de::Error::custom);
        }
        let (inner, mut members) = (self.deeper()?, Vec::with_capacity(FEW_KEYS));
        while let Some(ObjectKey(name)) = key {
            // A paywall on serde_json would read the string under such a key as the JSON of its whole object.
            if name.starts_with("$serde_json::") {
                return Err(JsonFault::Syntax.raise(self.fault));
            }
            members.push((name, entries.next_value_seed(inner)?));
            key = entries.next_key()?;
        }
        match has_duplicate_key(&members) {
            true => Err(JsonFault::DuplicateKey.raise(self.fault)),
            false => Ok(Json::Object(members)),
        }
    }
}

/// No object of a usual payment has more.
const FEW_KEYS: usize = 8;

fn has_duplicate_key(members: &[(Cow<'_, str>, Json<'_>)]) -> bool {
    let mut keys: SmallVec<[_; FEW_KEYS]> = members.iter().map(|(key, _)| (key.len(), &**key)).collect();
    keys.sort_unstable();
    keys.windows(2).any(|pair| pair[0] == pair[1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_what_serde_json_reads() {
        let text = r#" {"b":[1,-2,0.5,1e3,true,null,"x\"é"],"\u0061":{"":{}}} "#;
        let json = Json::parse(text).unwrap();
        assert_eq!(json.to_value(), serde_json::from_str::<Value>(text).unwrap());
        assert_eq!((&json["a"][""], &json["b"]["absent"]), (&Json::Object(Vec::new()), &Json::Null));
    }

    #[test]
    fn faults_are_told_apart() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        let many: String = (0..100).map(|key| format!(r#""{key}":0,"#)).collect();
        assert!(
            Json::parse(&nested(MAX_DEPTH)).is_ok() && Json::parse(&format!(r#"{{{many}"":0}}"#)).is_ok()
        );
        for (text, fault) in [
            (&*nested(MAX_DEPTH + 1), JsonFault::TooDeep),
            (r#"[{"a":1,"b":1,"\u0061":1}]"#, JsonFault::DuplicateKey),
            (&format!(r#"{{{many}"7":0}}"#), JsonFault::DuplicateKey),
            (r#"{"$serde_json::private::Number":"1"}"#, JsonFault::Syntax),
            ("{} x", JsonFault::Syntax),
        ] {
            assert_eq!(Json::parse(text), Err(fault), "{text}");
        }
    }
}
