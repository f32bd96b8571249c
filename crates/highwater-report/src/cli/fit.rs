//! `fit`: runs the user's command at a few small sizes, and tells the largest size that fits.

mod descendants;
pub mod keeper;
mod signals;
mod trial;

use super::{output, size};
use anyhow::{Result, ensure};
use clap::value_parser;
use highwater_analysis::fit::{Answer, Bounds, Search, Trial};
use highwater_analysis::words::text::{bytes, duration};
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::ExitCode;
use std::time::Instant;
use trial::{Outcome, Runner};

const PLACEHOLDER: &[u8] = b"{}";

#[derive(clap::Args)]
pub struct Request {
    /// The memory of another device to ask about, such as 24GiB [default: that of the runs]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    capacity: Option<u64>,
    /// Try and give only multiples of N
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..=u32::MAX.into()))]
    multiple_of: u64,
    /// The largest size that the command takes, such as a model's longest sequence
    #[arg(long, value_name = "N")]
    at_most: Option<u64>,
    /// Stop each run after this many steps
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u64).range(trial::LEAST_STEPS..))]
    steps: u64,
    /// Print JSON, with sizes in bytes
    #[arg(long)]
    json: bool,
    /// A trainer that uses Highwater, with {} in place of its batch size or sequence length
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Puts `size` in place of each `{}`.
fn fill(word: &OsStr, size: u64) -> OsString {
    let (mut rest, mut filled) = (word.as_bytes(), Vec::new());
    while let Some(at) = rest.windows(2).position(|pair| pair == PLACEHOLDER) {
        filled.extend(rest[..at].iter().copied().chain(size.to_string().bytes()));
        rest = &rest[at + PLACEHOLDER.len()..];
    }
    filled.extend(rest);
    OsString::from_vec(filled)
}

/// Progress goes to standard error. If nobody reads that, the runs must still be stopped.
fn tell(text: impl std::fmt::Display) {
    let _ = write!(std::io::stderr(), "{text}");
}

pub fn execute(request: &Request) -> Result<ExitCode> {
    ensure!(
        request.command.iter().any(|word| fill(word, 0) != *word),
        "the command has no {{}}: put it where the size goes, as in `--batch {{}}`"
    );
    let (unit, most) = (request.multiple_of, request.at_most);
    ensure!(
        most.is_none_or(|most| most >= unit),
        "--at-most must be at least {unit}"
    );
    let mut search = Search::new(Bounds { unit, most });
    let runner = Runner::new(request.steps)?;
    while let Some(size) = search.next_size() {
        tell(format_args!("Running at a size of {size}: "));
        let began = Instant::now();
        let words: Vec<_> = request.command.iter().map(|it| fill(it, size)).collect();
        let outcome = runner.run(&words, size).inspect_err(|_| tell("failed\n"))?;
        let took = duration(began.elapsed().as_secs_f64());
        match outcome {
            Outcome::Measured(trainers) => {
                let trial = Trial::new(size, &trainers, request.capacity);
                tell(format_args!("peak {} ({took})\n", bytes(trial.peak())));
                search.add(trial);
            }
            Outcome::OutOfMemory => {
                tell(format_args!("out of memory ({took})\n"));
                search.add_too_large(size);
            }
            Outcome::Failed { code, account } => {
                tell(format_args!("{account}\n"));
                return Ok(code.into());
            }
        }
    }
    let answer = search.answer()?;
    output::print(|out| match request.json {
        true => output::json(out, "highwater-fit", &answer),
        false => write(out, &answer, unit),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn write(out: &mut dyn Write, answer: &Answer, unit: u64) -> Result<()> {
    let (peak, phase, device) = (bytes(answer.peak_bytes), answer.phase, answer.device);
    let verdict = match answer.largest {
        0 => format!("none. A size of {unit} peaks at {peak} on {device}, in {phase}"),
        size => format!("{size}, with a peak of {peak} on {device}, in {phase}"),
    };
    output::labelled(out, "Largest", &verdict)?;
    let labels = ["Assumes"].into_iter().chain(std::iter::repeat(""));
    (labels.zip(&answer.assumptions))
        .try_for_each(|(label, text)| output::labelled(out, label, text))
}
