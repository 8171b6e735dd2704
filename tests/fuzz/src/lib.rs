//! The fuzz targets run the checks of the property tests. From the root of the checkout:
//!
//! ```text
//! cargo +nightly fuzz run --fuzz-dir tests/fuzz -s none payment -- -max_total_time=600
//! ```

#[path = "../../../crates/x402-idempotency/tests/properties/checks/mod.rs"]
pub mod checks;

/// Runs the check that the first byte picks, on the rest.
pub fn run(checks: &[fn(&[u8])], bytes: &[u8]) {
    if let Some((choice, rest)) = bytes.split_first() {
        checks[usize::from(*choice) % checks.len()](rest);
    }
}
