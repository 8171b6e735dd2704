//! Spares the parser a payment that has the shape of an earlier one.
//!
//! Payments from one kind of client to one route differ only inside their string values. Putting
//! other plain characters there changes no key, no nesting and no offset, so what the parser found
//! in the first holds for the next. Any other text is parsed.

use std::cell::RefCell;

use super::fields::{Places, Span};

/// Stands for each byte of a string value, so a shape holds nothing of its buyer. UTF-8 has no such byte.
const BLANK: u8 = 0xff;

/// Each thread keeps this many shapes, by their lengths.
const SHAPES: usize = 32;
const MAX_BYTES: usize = 4096;

#[derive(Default)]
struct Shape {
    text: Vec<u8>,
    places: Places,
}

thread_local! {
    static KNOWN: RefCell<Vec<Shape>> = RefCell::new((0..SHAPES).map(|_| Shape::default()).collect());
}

/// Fills in `places`, if `payment` has a known shape.
pub(super) fn recall(payment: &str, places: &mut Places) -> bool {
    with_shape(payment, |shape| fits(&shape.text, payment.as_bytes()).then(|| *places = shape.places))
        .is_some()
}

/// `strings` are the payment's string values that have no escapes.
pub(super) fn remember(payment: &str, strings: &[Span], places: &Places) {
    with_shape(payment, |shape| {
        payment.as_bytes().clone_into(&mut shape.text);
        shape.places = *places;
        strings.iter().try_for_each(|span| shape.text.get_mut(span.range()).map(|value| value.fill(BLANK)))
    });
}

fn with_shape(payment: &str, access: impl FnOnce(&mut Shape) -> Option<()>) -> Option<()> {
    if !(1..=MAX_BYTES).contains(&payment.len()) {
        return None;
    }
    KNOWN.try_with(|known| access(known.borrow_mut().get_mut(payment.len() % SHAPES)?)).ok()?
}

/// With no early exit, so that it compiles to vector instructions.
fn fits(shape: &[u8], text: &[u8]) -> bool {
    let fits_byte = |expected: u8, byte: u8| {
        // As a signed byte, all that is not ASCII is negative.
        let is_plain = (byte.cast_signed() >= 0x20) & (byte != b'"') & (byte != b'\\');
        (expected == byte) | ((expected == BLANK) & is_plain)
    };
    shape.len() == text.len()
        && shape
            .iter()
            .zip(text)
            .fold(0, |misfits, (&expected, &byte)| misfits | u8::from(!fits_byte(expected, byte)))
            == 0
}

#[cfg(test)]
mod tests {
    use super::{super::fields::*, *};

    const PAYMENT: &str = r#"{"x402Version":2,"accepted":{"scheme":"exact","network":"a:1","extra":{"aa":"\n","ab":["c",""]}},"payload":{"signature":"0x12"}}"#;

    fn read(text: &str) -> Result<Vec<(Found, Option<String>)>, crate::base::JsonFault> {
        let fields = Fields::of(text)?;
        let wanted =
            [Field::Version, Field::Scheme, Field::Network, Field::Extra, Field::Payload, Field::Signature];
        Ok(wanted.iter().map(|&field| (fields.get(field), fields.text(field).map(String::from))).collect())
    }

    #[test]
    fn a_known_shape_never_changes_what_is_read() {
        let mut recalled = 0;
        for (at, byte) in (0..PAYMENT.len()).flat_map(|at| (0..=127).map(move |byte| (at, byte))) {
            let mut changed = PAYMENT.as_bytes().to_vec();
            changed[at] = byte;
            let changed = String::from_utf8(changed).unwrap();

            KNOWN.with_borrow_mut(|known| known[changed.len() % SHAPES] = Shape::default());
            let parsed = read(&changed);
            read(PAYMENT).unwrap();
            recalled += usize::from(changed != PAYMENT && recall(&changed, &mut Places::default()));
            assert_eq!(read(&changed), parsed, "{changed}");
        }
        // 13 bytes of string values, and 93 other plain characters for each.
        assert_eq!(recalled, 13 * 93);
    }
}
