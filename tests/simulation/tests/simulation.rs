//! A short campaign, and the proof that a campaign can fail.

use std::process::Command;

use simulation::{Campaign, Findings, Promise, Run, Sabotage};

fn assert_clean(findings: &Findings) {
    if let Some(run) = findings.failure {
        panic!("{}", run.explain());
    }
}

#[test]
fn promises_hold_and_every_path_is_reached() {
    let findings = Campaign { seeds: 0..1500, ..Campaign::default() }.play();
    assert_clean(&findings);
    println!("{}", findings.tally);
    assert_eq!(findings.tally.unreached(), [""; 0]);
}

#[test]
fn promises_hold_with_a_crash_or_a_stall_at_every_await() {
    let is_short = |seed: &u64| (30..80).contains(&Run { seed: *seed, ..Run::default() }.play().touches);
    for seed in (0..).filter(is_short).take(8) {
        let findings = Campaign { seeds: seed..seed + 1, at_every_await: true, ..Campaign::default() }.play();
        assert_clean(&findings);
        assert!(findings.runs > 60);
    }
}

/// A stalled owner writes its response after a successor's has been replayed, and an overtaken free run is about to
/// stream to a second caller.
#[test]
fn promises_hold_in_rare_seeds() {
    for seed in [300_669_237, 300_870_318] {
        assert_clean(&Campaign { seeds: seed..seed + 1, ..Campaign::default() }.play());
    }
}

#[test]
fn same_seed_gives_same_history() {
    let mut last = Vec::new();
    for seed in 0..100 {
        let run = Run { seed, ..Run::default() };
        let (first, second, untraced) = (run.trace(), run.trace(), run.play());
        let difference = first.trace.iter().zip(&second.trace).find(|(one, other)| one != other);
        assert_eq!(difference, None, "seed {seed}");
        assert_eq!(first, second, "seed {seed}");
        assert_eq!((&first.tally, first.touches), (&untraced.tally, untraced.touches), "seed {seed}");
        assert_ne!(first.trace, last, "seed {seed}");
        last = first.trace;
    }
}

fn assert_breaks(sabotage: Sabotage, promises: &[Promise]) {
    for &promise in promises {
        let campaign = Campaign {
            seeds: 0..3000,
            sabotage: Some(sabotage),
            promise: Some(promise),
            at_every_await: false,
        };
        let run = campaign.play().failure.unwrap_or_else(|| panic!("{promise:?} held without {sabotage:?}"));
        assert_eq!(Run { sabotage: None, ..run }.play().violations, []);
        println!("{promise:?}: {}", run.command());
    }
}

#[test]
fn without_the_write_before_settle_a_buyer_pays_twice() {
    let broken = [
        Promise::ChargedOnce,
        Promise::NeverAPriceForAnUnknown,
        Promise::Bounded,
        Promise::Truthful,
        Promise::Booked,
    ];
    assert_breaks(Sabotage::WriteBeforeSettle, &broken);
}

#[test]
fn without_the_version_check_a_buyer_pays_twice() {
    assert_breaks(Sabotage::VersionCheck, &[Promise::ChargedOnce, Promise::NeverAPriceForAnUnknown]);
}

#[test]
fn without_the_binding_one_authorization_buys_two_purchases() {
    assert_breaks(Sabotage::Binding, &[Promise::ServedMeansPaid, Promise::Truthful]);
}

#[test]
fn without_the_line_a_stock_buyer_pays_twice() {
    assert_breaks(Sabotage::Line, &[Promise::ChargedOnce]);
}

fn simulate(arguments: &str) -> (Option<i32>, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_simulation")).args(arguments.split(' ')).output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn failure_prints_a_command_that_repeats_it() {
    let (code, printed) = simulate("--seeds 3000 --without binding");
    assert_eq!(code, Some(1));
    assert!(printed.contains("VIOLATION in seed ") && printed.contains(" asks replica "), "{printed}");
    let (_, arguments) = printed.trim_end().rsplit_once(" -- ").unwrap();
    assert_eq!(simulate(arguments), (Some(1), printed.clone()));
}

#[test]
fn command_succeeds_on_clean_seeds_and_refuses_bad_arguments() {
    let (code, printed) = simulate("--seeds 5 --from 7");
    assert_eq!(code, Some(0));
    assert!(printed.contains("no violation in 5 seeds (5 runs"), "{printed}");
    for arguments in ["--seeds", "--seeds many", "--without luck", "--crash-at 3", "--fast"] {
        assert_eq!(simulate(arguments).0, Some(2), "{arguments}");
    }
}
