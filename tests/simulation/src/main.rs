//! Runs the simulation from the command line.

use std::{process::ExitCode, time::Instant};

use simulation::{Blow, Campaign, Run, Sabotage};

const USAGE: &str = "\
Usage: simulation [--seeds N] [--from SEED] [--every-await] [--without SAFEGUARD]
       simulation --seed SEED [--crash-at N | --stall-at N] [--without SAFEGUARD]

  --seeds N          play N seeds on every core (10000 by default), and stop at the first violation
  --from SEED        the first of them (0 by default)
  --every-await      also play each with a crash, and with a stall, at each await that touches the outside
  --seed SEED        play one seed, and print its trace
  --crash-at N       add a crash at the Nth such await
  --stall-at N       add a stall there
  --without NAME     undo a safeguard: write-before-settle, version-check, binding or line";

/// From this many seeds on, a path that none reached is a failure.
const SEEDS_TO_REACH_ALL: u64 = 10_000;

enum Command {
    One(Run),
    Many(Campaign),
}

fn main() -> ExitCode {
    let passed = match parse(std::env::args().skip(1)) {
        Ok(Command::One(run)) => {
            println!("{}", run.explain());
            run.play().violations.is_empty()
        }
        Ok(Command::Many(campaign)) => search(&campaign),
        Err(error) => {
            eprintln!("{error}\n\n{USAGE}");
            return ExitCode::from(2);
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn search(campaign: &Campaign) -> bool {
    let started = Instant::now();
    let findings = campaign.play();
    if let Some(run) = findings.failure {
        println!("{}", run.explain());
        return false;
    }
    let (seeds, unreached) = (campaign.seeds.end - campaign.seeds.start, findings.tally.unreached());
    println!("{}", findings.tally);
    unreached.iter().for_each(|path| println!("never reached: {path}"));
    println!("no violation in {seeds} seeds ({} runs, {:.1?})", findings.runs, started.elapsed());
    unreached.is_empty() || seeds < SEEDS_TO_REACH_ALL
}

fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Command, String> {
    let (mut seeds, mut from, mut at_every_await) = (SEEDS_TO_REACH_ALL, 0, false);
    let (mut seed, mut blow, mut sabotage) = (None, None, None);
    while let Some(flag) = arguments.next() {
        let mut value = || arguments.next().ok_or_else(|| format!("{flag} needs a value"));
        let mut number = || value()?.parse::<u64>().map_err(|_| format!("{flag} needs a whole number"));
        match flag.as_str() {
            "--seeds" => seeds = number()?,
            "--from" => from = number()?,
            "--every-await" => at_every_await = true,
            "--seed" => seed = Some(number()?),
            "--crash-at" => blow = Some((Blow::Crash, number()?)),
            "--stall-at" => blow = Some((Blow::Stall, number()?)),
            "--without" => {
                let name = value()?;
                let named = Sabotage::ALL.into_iter().find(|sabotage| sabotage.name() == name);
                sabotage = Some(named.ok_or_else(|| format!("{name} is not a safeguard"))?);
            }
            _ => return Err(format!("{flag} is not an option")),
        }
    }
    match (seed, blow) {
        (Some(seed), _) => Ok(Command::One(Run { seed, sabotage, blow })),
        (None, Some(_)) => Err("--crash-at and --stall-at need --seed".into()),
        (None, None) => {
            let end = from.checked_add(seeds).ok_or("the last seed is too large")?;
            Ok(Command::Many(Campaign { seeds: from..end, sabotage, at_every_await, promise: None }))
        }
    }
}
