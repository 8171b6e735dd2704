//! A digest of a JSON text that is the same for all its spellings.
//!
//! Key order, white space and escapes do not count. Numbers count as written, because `1.0` and
//! `1`, or two integers that round to one float, are different requests to some servers.

use std::{borrow::Cow, cell::Cell, fmt};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::digest::{Digest, Domain, Hasher};

/// How many arrays and objects may enclose a value, in a payment or a request body.
pub(crate) const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JsonFault {
    Syntax,
    DuplicateKey,
    TooDeep,
}

impl JsonFault {
    /// Stops the parser, and leaves the reason where the caller finds it.
    pub(super) fn raise<E: de::Error>(self, slot: &Cell<Self>) -> E {
        slot.set(self);
        E::custom("refused")
    }
}

pub(crate) fn digest(text: &str) -> Result<Digest, JsonFault> {
    let mut reader = Reader { numbers: Numbers(text.as_bytes()), fault: Cell::new(JsonFault::Syntax) };
    let mut hasher = Hasher::new(Domain::Json);
    let mut parser = serde_json::Deserializer::from_str(text);
    Value { reader: &mut reader, hasher: &mut hasher, depth: 0 }
        .deserialize(&mut parser)
        .and_then(|()| parser.end())
        .map_err(|_| reader.fault.get())?;
    Ok(hasher.finish())
}

/// An object's key, borrowed unless it has escapes.
#[derive(serde::Deserialize)]
#[serde(transparent)]
pub(super) struct ObjectKey<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

struct Reader<'a> {
    numbers: Numbers<'a>,
    fault: Cell<JsonFault>,
}

/// Finds each number's spelling, which serde does not show. It only ever passes over text that the
/// parser has already accepted.
struct Numbers<'a>(&'a [u8]);

impl<'a> Numbers<'a> {
    fn next(&mut self) -> &'a [u8] {
        let (mut quoted, mut escaped) = (false, false);
        let start = self.0.iter().position(|&byte| {
            quoted ^= byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            !quoted && matches!(byte, b'-' | b'0'..=b'9')
        });
        let rest = start.and_then(|start| self.0.get(start..)).unwrap_or_default();
        let length = rest.iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
        let number;
        (number, self.0) = rest.split_at(length);
        number
    }
}

struct Value<'r, 'a> {
    reader: &'r mut Reader<'a>,
    hasher: &'r mut Hasher,
    depth: usize,
}

impl Value<'_, '_> {
    fn number<E: de::Error>(self) -> Result<(), E> {
        let number = self.reader.numbers.next();
        if is_huge(number) {
            return Err(JsonFault::Syntax.raise(&self.reader.fault));
        }
        self.hasher.tag(b'#').field(number);
        Ok(())
    }

    fn deeper<E: de::Error>(&mut self) -> Result<usize, E> {
        if self.depth == MAX_DEPTH {
            return Err(JsonFault::TooDeep.raise(&self.reader.fault));
        }
        Ok(self.depth + 1)
    }
}

impl<'a> DeserializeSeed<'a> for Value<'_, 'a> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'a>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Value<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.hasher.tag(b'n');
        Ok(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.hasher.tag(if value { b't' } else { b'f' });
        Ok(())
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<(), E> {
        self.number()
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<(), E> {
        self.number()
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<(), E> {
        self.number()
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        self.hasher.tag(b'"').field(value);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        let depth = self.deeper()?;
        self.hasher.tag(b'[');
        while items.next_element_seed(Value { reader: self.reader, hasher: self.hasher, depth })?.is_some() {}
        self.hasher.tag(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut entries: A) -> Result<(), A::Error> {
        let mut members = Vec::new();
        let mut key = entries.next_key::<ObjectKey<'a>>()?;
        if key.as_ref().is_some_and(|key| is_number_in_disguise(key, self.reader.numbers.0)) {
            entries.next_value::<de::IgnoredAny>()?;
            return self.number();
        }
        let depth = self.deeper()?;
        while let Some(ObjectKey(name)) = key {
            let mut hasher = Hasher::new(Domain::Json);
            entries.next_value_seed(Value { reader: self.reader, hasher: &mut hasher, depth })?;
            members.push((name, hasher.finish()));
            key = entries.next_key()?;
        }
        members.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        if members.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Err(JsonFault::DuplicateKey.raise(&self.reader.fault));
        }
        self.hasher.tag(b'{');
        for (name, value) in &members {
            self.hasher.tag(b':').field(name.as_bytes()).field(value);
        }
        self.hasher.tag(b'}');
        Ok(())
    }
}

/// Any crate in the program can turn on serde_json's `arbitrary_precision`, which presents a float
/// as a map with this one key. A stored digest must not depend on that. The parser's own key is a
/// constant, so unlike a buyer's it does not point into the text.
pub(super) fn is_number_in_disguise(key: &ObjectKey<'_>, unread: &[u8]) -> bool {
    matches!(key.0, Cow::Borrowed(key)
        if key == "$serde_json::private::Number" && !unread.as_ptr_range().contains(&key.as_ptr()))
}

/// serde_json refuses a number past a float's range, unless `arbitrary_precision` is on. Refusing
/// from just below that range gives one answer either way.
fn is_huge(number: &[u8]) -> bool {
    let may_be = number.len() > 308 || number.iter().any(|byte| matches!(byte, b'e' | b'E'));
    may_be && String::from_utf8_lossy(number).parse().is_ok_and(|value: f64| value.abs() >= 1e308)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_match() {
        let one = digest(r#"{"a":[1,"x\"2",{"b":null}],"c":-1.5e3}"#);
        let other = digest("{ \"c\" : -1.5e3,\r\n\"\\u0061\": [ 1, \"x\\u00222\", {\"b\":null} ] }\n");
        assert!(one.is_ok());
        assert_eq!(one, other);
    }

    #[test]
    fn different_values_differ() {
        let texts = [
            "1",
            "1.0",
            "1e0",
            "\"1\"",
            "[1]",
            "[[1]]",
            "[1,2]",
            "[2,1]",
            "[[1],2]",
            "[12]",
            "-0",
            "0",
            "{}",
            "[]",
            "null",
            "false",
            "true",
            "18446744073709551617",
            "18446744073709551618",
            "0.1",
            "0.10000000000000001",
            r#"["\\",1.0]"#,
            r#"["\\",1.00]"#,
            r#"{"a":1,"b":2}"#,
            r#"{"a":2,"b":1}"#,
            r#"{"$serde_json::private::Number":"1"}"#,
            r#"{"$serde_json::private::Number":"2"}"#,
        ];
        let digests: std::collections::HashSet<_> = texts.iter().map(|text| digest(text).unwrap()).collect();
        assert_eq!(digests.len(), texts.len());
    }

    /// Run it with `--features serde_json/arbitrary_precision` too.
    #[test]
    fn digest_does_not_depend_on_the_features_of_serde_json() {
        let text =
            r#"{"b":[1.50,-0,1e307,18446744073709551617,"2.5"],"a":{"$serde_json::private::Number":"1"}}"#;
        assert_eq!(
            hex::encode(digest(text).unwrap()),
            "d18071fad43fbfa39e67551e9ef5f202048671c9fa53eeff1ed518f38ae50865"
        );
        for huge in ["1e308", "-1E999", &"9".repeat(309)] {
            assert_eq!(digest(huge), Err(JsonFault::Syntax));
        }
    }

    #[test]
    fn faults_are_told_apart() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(digest(&nested(MAX_DEPTH)).is_ok());
        assert_eq!(digest(&nested(MAX_DEPTH + 1)), Err(JsonFault::TooDeep));
        assert_eq!(digest(r#"[{"a":1,"\u0061":1}]"#), Err(JsonFault::DuplicateKey));
        assert_eq!(digest("{} x"), Err(JsonFault::Syntax));
    }
}
