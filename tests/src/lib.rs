//! Programs and harnesses for black-box tests.
