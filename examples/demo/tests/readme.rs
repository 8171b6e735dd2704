//! The README shows what the demo prints.

use std::process::Command;

#[test]
fn readme_shows_the_table_that_the_demo_prints() {
    let demo = Command::new(env!("CARGO_BIN_EXE_demo")).output().unwrap();
    let table = String::from_utf8(demo.stdout).unwrap();
    assert!(demo.status.success(), "{table}");
    assert!(include_str!("../../../README.md").contains(&format!("```text\n{table}```")), "{table}");
}
