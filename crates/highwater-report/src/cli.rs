//! The command line. It lives in the library so that it can share the private drawing code.

mod check;
mod diff;
mod fit;
mod html;
mod input;
mod load;
mod output;
mod perfetto;
mod plan;
mod selection;
mod show;
mod size;
mod soundness;
mod whole_run;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use highwater_status::DeviceId;
use output::Product;
use selection::{Reach, Selection};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use whole_run::{Focus, WholeRun};

/// The exit status when `diff` or `check` finds too much memory.
const OVER: u8 = 1;
/// The exit status of an error. clap exits with the same on bad arguments.
const FAILED: u8 = 2;

/// Where a training run's memory went: tables, pages and traces from Highwater's files.
///
/// FILE is a status directory with all ranks of a run, one trainer's folder in it, a status.json,
/// or a recording (start the trainer with HIGHWATER_RECORD=run.jsonl).
#[derive(Parser)]
#[command(name = "highwater-report", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print how the job ended, what its trainer found, and what made the peak
    Show {
        #[command(flatten)]
        subject: Subject,
        /// Rows in each table of scopes and of ranks
        #[arg(long, value_name = "N", default_value_t = 10)]
        top: usize,
        /// Print JSON, with every scope and sizes in bytes
        #[arg(long)]
        json: bool,
        /// Follow all ranks of the run until it ends. Without FILE, wait for a run if none is under way
        #[arg(long, conflicts_with_all = ["json", "step"])]
        watch: bool,
    },
    /// Tell what would fit: the largest batch, and the peak after other changes
    Plan {
        /// A status directory, a trainer's folder or a recording [default: the latest run]
        file: Option<PathBuf>,
        #[command(flatten)]
        reach: Reach,
        #[command(flatten)]
        question: plan::Question,
        /// Replay this rank [default: the worst]
        #[arg(long, value_name = "N")]
        rank: Option<u32>,
        /// The device of a status, such as cuda:1 [default: the one that ran out, or the main one]
        #[arg(long)]
        device: Option<DeviceId>,
        /// Print JSON, with sizes in bytes
        #[arg(long)]
        json: bool,
    },
    /// Write one self-contained page: findings, memory over time, scopes and chunks
    Html {
        #[command(flatten)]
        subject: Subject,
        /// The page to write, or - for standard output
        #[arg(short, long, value_name = "OUT")]
        output: PathBuf,
    },
    /// Write a trace for Perfetto's UI, with slices and memory counters
    Perfetto {
        /// A recording, a status file or a trainer's folder
        file: PathBuf,
        /// The trace to write, such as trace.json, or - for standard output
        #[arg(short, long, value_name = "OUT")]
        output: PathBuf,
    },
    /// Compare two runs scope by scope; exit 1 if memory grew, 2 on an error
    Diff {
        /// The run to compare against
        old: PathBuf,
        /// The run under test [default: the latest run]
        new: Option<PathBuf>,
        #[command(flatten)]
        reach: Reach,
        #[command(flatten)]
        limits: diff::Limits,
        /// The device of a status, such as cuda:1 [default: the one that ran out, or the main one]
        #[arg(long)]
        device: Option<DeviceId>,
        /// Print JSON, with every figure and sizes in bytes
        #[arg(long)]
        json: bool,
    },
    /// Hold one run to a budget; exit 1 if it is over, 2 on an error or if it can't be judged
    Check {
        /// A status directory, a trainer's folder, a status file or a recording [default: the latest run]
        file: Option<PathBuf>,
        #[command(flatten)]
        reach: Reach,
        #[command(flatten)]
        budget: check::Budget,
        /// Check only this device of a status, such as cuda:1 [default: all]
        #[arg(long)]
        device: Option<DeviceId>,
    },
    /// Run a command for a few steps at small sizes, and tell the largest size that fits
    Fit(fit::Request),
    #[command(name = fit::keeper::SUBCOMMAND, hide = true)]
    Keeper {
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
}

#[derive(Args)]
struct Subject {
    /// A status directory, a trainer's folder, a status file or a recording [default: the latest run]
    file: Option<PathBuf>,
    #[command(flatten)]
    reach: Reach,
    /// Describe this rank [default: the worst]
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Describe this step, from 0 [default: the run's worst moment]
    #[arg(long, value_name = "N")]
    step: Option<u64>,
    /// The device of a status, such as cuda:1 [default: the one that ran out, or the main one]
    #[arg(long)]
    device: Option<DeviceId>,
}

impl Subject {
    fn select(&self) -> Result<Selection> {
        Selection::open(self.file.as_deref(), self.reach)
    }

    fn focus(&self) -> Focus {
        let Self {
            rank, step, device, ..
        } = *self;
        Focus { rank, step, device }
    }

    fn load(&self, selection: Selection) -> Result<WholeRun> {
        Ok(WholeRun::load(selection, self.focus())?.for_reading())
    }
}

/// Runs the command with this process's arguments.
pub fn main() -> ExitCode {
    execute(Cli::parse().command).unwrap_or_else(|error| {
        eprintln!("highwater-report: {error:#}");
        FAILED.into()
    })
}

fn execute(command: Command) -> Result<ExitCode> {
    let mut is_over = false;
    match command {
        Command::Show {
            subject,
            top,
            watch: true,
            ..
        } => {
            let file = subject.file.as_deref();
            output::print(|out| show::watch::follow(out, file, subject.focus(), top))?;
        }
        Command::Show {
            subject, top, json, ..
        } => {
            let whole = subject.load(subject.select()?)?;
            output::print(|out| match json {
                true => output::json(out, "highwater-summary", &whole.json()),
                false => show::write(out, &whole, top),
            })?;
        }
        Command::Plan {
            file,
            reach,
            question,
            rank,
            device,
            json,
        } => {
            let focus = Focus {
                rank,
                device,
                step: None,
            };
            let whole = WholeRun::load(Selection::open(file.as_deref(), reach)?, focus)?;
            let answer = question.answer(whole.run(), &whole.name)?;
            output::print(|out| match json {
                true => output::json(out, "highwater-plan", &answer),
                false => plan::write(out, whole.run(), &answer),
            })?;
        }
        Command::Html { subject, output } => {
            let selection = subject.select()?;
            for input in &selection.inputs {
                output::ensure_replaceable(&output, Product::Page, input)?;
            }
            let page = html::page(&subject.load(selection)?);
            output::save(&output, |out| Ok(out.write_all(page.as_bytes())?))?;
        }
        Command::Perfetto { file, output } => {
            let input = Selection::open(Some(&file), Reach::default())?.only()?;
            output::ensure_replaceable(&output, Product::Trace, &input)?;
            output::save(&output, |out| perfetto::write(out, input.content))?;
        }
        Command::Diff {
            old,
            new,
            reach,
            limits,
            device,
            json,
        } => {
            let old = read(Some(&old), reach, device)?;
            let diff = diff::of_ranks(&old, &read(new.as_deref(), reach, device)?, &limits)?;
            output::print(|out| match json {
                true => output::json(out, "highwater-diff", &diff),
                false => diff.write(out),
            })?;
            is_over = diff.grew;
        }
        Command::Check {
            file,
            reach,
            budget,
            device,
        } => {
            let verdict = check::judge(&read(file.as_deref(), reach, device)?, &budget)?;
            output::print(|out| verdict.write(out))?;
            is_over = verdict.is_over();
        }
        Command::Keeper { command } => return fit::keeper::execute(&command),
        Command::Fit(request) => return fit::execute(&request),
    }
    Ok(if is_over {
        OVER.into()
    } else {
        ExitCode::SUCCESS
    })
}

/// The run that `check` or `diff` judges.
fn read(path: Option<&Path>, reach: Reach, device: Option<DeviceId>) -> Result<WholeRun> {
    let focus = Focus {
        device,
        ..Focus::default()
    };
    let whole = WholeRun::load(Selection::open(path, reach)?, focus)?;
    whole.ensure_device_on_every_rank()?;
    Ok(whole)
}
