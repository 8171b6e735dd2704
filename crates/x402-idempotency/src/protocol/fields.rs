//! JSON as a payment may hold it. Duplicate keys are refused anywhere, because decoders disagree on
//! which of them wins.

use std::{borrow::Cow, cell::Cell, fmt};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use crate::base::{JsonFault, MAX_DEPTH, ObjectKey};

/// A value, as far as payments need it. Text is borrowed unless it has escapes.
#[derive(Debug, Default, PartialEq)]
pub(super) enum Tree<'a> {
    /// `null`, or nothing.
    #[default]
    Absent,
    True,
    Number(u64),
    Text(Cow<'a, str>),
    /// In the order in which they are written.
    Object(Vec<(Cow<'a, str>, Tree<'a>)>),
    Other,
}

impl<'a> Tree<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, JsonFault> {
        let (fault, mut parser) = (Cell::new(JsonFault::Syntax), serde_json::Deserializer::from_str(text));
        let tree = Reading { depth: 0, fault: &fault }.deserialize(&mut parser);
        tree.and_then(|tree| parser.end().map(|()| tree)).map_err(|_| fault.get())
    }

    pub(super) fn members(&self) -> &[(Cow<'a, str>, Self)] {
        if let Self::Object(members) = self { members } else { &[] }
    }

    pub(super) fn get(&self, key: &str) -> &Self {
        self.members()
            .iter()
            .find(|(name, _)| name == key)
            .map_or(const { &Self::Absent }, |(_, value)| value)
    }

    pub(super) fn is_present(&self) -> bool {
        !matches!(self, Self::Absent)
    }

    pub(super) fn or<'t>(&'t self, other: &'t Self) -> &'t Self {
        if self.is_present() { self } else { other }
    }

    pub(super) fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Text, or a number as text: some clients write amounts and times as numbers.
    pub(super) fn scalar(&self) -> Option<Cow<'_, str>> {
        if let Self::Number(number) = self {
            Some(number.to_string().into())
        } else {
            self.text().map(Cow::from)
        }
    }
}

#[derive(Clone, Copy)]
struct Reading<'f> {
    depth: usize,
    /// Why the parser was stopped.
    fault: &'f Cell<JsonFault>,
}

impl Reading<'_> {
    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(JsonFault::TooDeep.raise(self.fault));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'a> DeserializeSeed<'a> for Reading<'_> {
    type Value = Tree<'a>;

    fn deserialize<D: de::Deserializer<'a>>(self, parser: D) -> Result<Tree<'a>, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Reading<'_> {
    type Value = Tree<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Tree<'a>, E> {
        Ok(Tree::Absent)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Tree<'a>, E> {
        Ok(if value { Tree::True } else { Tree::Other })
    }

    fn visit_u64<E>(self, value: u64) -> Result<Tree<'a>, E> {
        Ok(Tree::Number(value))
    }

    fn visit_i64<E>(self, _: i64) -> Result<Tree<'a>, E> {
        Ok(Tree::Other)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Tree<'a>, E> {
        Ok(Tree::Other)
    }

    fn visit_borrowed_str<E>(self, value: &'a str) -> Result<Tree<'a>, E> {
        Ok(Tree::Text(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Tree<'a>, E> {
        Ok(Tree::Text(value.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Tree<'a>, A::Error> {
        let inside = self.deeper()?;
        while items.next_element_seed(inside)?.is_some() {}
        Ok(Tree::Other)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut entries: A) -> Result<Tree<'a>, A::Error> {
        let (inside, mut members) = (self.deeper()?, Vec::new());
        while let Some(ObjectKey(key)) = entries.next_key()? {
            members.push((key, entries.next_value_seed(inside)?));
        }
        let mut keys: Vec<_> = members.iter().map(|(key, _)| key).collect();
        keys.sort_unstable();
        if keys.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(JsonFault::DuplicateKey.raise(self.fault));
        }
        Ok(Tree::Object(members))
    }
}
