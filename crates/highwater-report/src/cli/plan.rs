//! `plan`: what would fit, from a replay of one run.

use super::{output, size};
use anyhow::{Result, anyhow};
use clap::{Args, ValueEnum};
use highwater_analysis::plan::{Answer, Outcome, Plan};
use highwater_analysis::replay::{Change, OptimizerChange, Precision, Unknown};
use highwater_analysis::run::Run;
use highwater_analysis::words::text::{bytes, change, plain};
use std::io::Write;

#[derive(Args)]
pub struct Question {
    /// The batch size of one pass on one rank
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    batch: Option<u64>,
    /// The layers to checkpoint, such as 'model.layers.*', or auto for the repeated block
    #[arg(long, value_name = "PATTERN")]
    checkpoint: Option<String>,
    /// Another optimizer
    #[arg(long, ignore_case = true)]
    optimizer: Option<OptimizerFlag>,
    /// A lower precision
    #[arg(long, ignore_case = true)]
    precision: Option<PrecisionFlag>,
    /// Shard the model over this many ranks with FSDP
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(2..))]
    shards: Option<u64>,
    /// The memory of another device, such as 24GiB [default: the run's own]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    capacity: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OptimizerFlag {
    /// The same optimizer with fused=True
    Fused,
    /// SGD without momentum
    Sgd,
    /// 8-bit state, as in bitsandbytes
    #[value(name = "8bit", alias = "8-bit")]
    EightBit,
}

#[derive(Clone, Copy, ValueEnum)]
enum PrecisionFlag {
    /// float32 weights, and the forward pass under bf16 autocast
    #[value(alias = "bf16-mixed")]
    Autocast,
    /// bf16 weights, gradients and state
    #[value(alias = "bfloat16", alias = "bf16-true")]
    Bf16,
}

impl Question {
    /// `name` is that of the run's file.
    pub fn answer(&self, run: &Run, name: &str) -> Result<Answer> {
        let refuse = |unknown: Unknown| anyhow!("{name}: {}", plain(&unknown.with_way_out()));
        let (evidence, device) = run.evidence().ok_or_else(|| {
            anyhow!(
                "{name} has no evidence to replay. Name a trainer's whole folder or a recording. \
                 The first two releases stored none"
            )
        })?;
        let plan = Plan::of(evidence, device, self.capacity).map_err(refuse)?;
        (self.changes(&plan).and_then(|it| plan.answer(&it))).map_err(refuse)
    }

    fn changes(&self, plan: &Plan<'_>) -> Result<Vec<Change<'static>>, Unknown> {
        let checkpoint = |pattern: &String| {
            let pattern = match pattern.eq_ignore_ascii_case("auto") {
                true => plan.replay.repeated_block().map(|block| block.pattern),
                false => Some(pattern.clone()),
            };
            let none = Unknown::Unsupported("no repeated block keeps much. Name the layers");
            pattern
                .map(|pattern| Change::Checkpoint {
                    pattern,
                    count: None,
                })
                .ok_or(none)
        };
        let optimizer = self.optimizer.map(|flag| match flag {
            OptimizerFlag::Fused => OptimizerChange::Fused,
            OptimizerFlag::Sgd => OptimizerChange::Sgd,
            OptimizerFlag::EightBit => OptimizerChange::EightBit,
        });
        let precision = self.precision.map(|flag| match flag {
            PrecisionFlag::Autocast => Precision::Autocast,
            PrecisionFlag::Bf16 => Precision::Bf16,
        });
        let changes = [
            self.batch.map(Change::Batch),
            self.checkpoint.as_ref().map(checkpoint).transpose()?,
            optimizer.map(Change::Optimizer),
            precision.map(Change::Precision),
            self.shards.map(Change::Shards),
        ];
        Ok(changes.into_iter().flatten().collect())
    }
}

pub fn write(out: &mut dyn Write, run: &Run, answer: &Answer) -> Result<()> {
    let Answer { asked, device, .. } = answer;
    let batch = answer
        .batch
        .map(|batch| format!(", with a batch of {batch}"));
    let (title, measured) = (run.summary.title(), bytes(answer.measured_peak_bytes));
    let seen = format!(
        "{title} reached {measured} on {device}{}.",
        batch.unwrap_or_default()
    );
    output::labelled(out, "Run", &seen)?;
    if !asked.changes.is_empty() {
        output::labelled(out, "If you", &asked.changes.join(", and "))?;
    }
    output::labelled(out, "Peak", &verdict(asked, answer))?;
    let largest = match (asked.largest_batch, &answer.no_largest_batch) {
        (Some(0), _) => "No batch would fit.".to_owned(),
        (Some(batch), _) => format!("The largest that would fit is {batch}."),
        (None, why) => format!(
            "The largest is unknown: {}.",
            why.as_deref().unwrap_or_default()
        ),
    };
    output::labelled(out, "Batch", &largest)?;
    if let Some(count) = answer.layers_enough {
        output::labelled(
            out,
            "Layers",
            &format!("The first {count} of them are enough."),
        )?;
    }
    if let Some(fix) = &answer.fix {
        let (changes, peak) = (fix.changes.join(", and "), bytes(fix.peak_bytes));
        output::labelled(
            out,
            "Change",
            &format!("To fit, {changes}. The peak would be {peak}."),
        )?;
        output::labelled(out, "  How", &fix.cures.join(" "))?;
    } else if asked.fits == Some(false) {
        output::labelled(out, "Change", "No set of changes would fit.")?;
    }
    if !answer.options.is_empty() {
        writeln!(out, "\n        peak  difference  largest batch  change")?;
    }
    for option in &answer.options {
        let difference = change(i128::from(option.peak_bytes) - i128::from(asked.peak_bytes));
        let largest = option.largest_batch.map(|batch| batch.to_string());
        let (peak, largest) = (bytes(option.peak_bytes), largest.unwrap_or_default());
        let words = option.changes.join(", and ");
        writeln!(
            out,
            "  {peak:>10}  {difference:>10}  {largest:>13}  {words}"
        )?;
    }
    writeln!(out)?;
    for (index, sentence) in answer.assumptions.iter().enumerate() {
        output::labelled(out, if index == 0 { "Assumed" } else { "" }, sentence)?;
    }
    Ok(())
}

fn verdict(outcome: &Outcome, answer: &Answer) -> String {
    let (peak, room) = (bytes(outcome.peak_bytes), answer.room_bytes.unwrap_or(0));
    let peak = if answer.is_estimate {
        format!("about {peak}")
    } else {
        peak
    };
    match outcome.fits {
        None => format!("{peak}."),
        Some(true) => format!("{peak}, which fits into {}.", bytes(room)),
        Some(false) if outcome.peak_bytes > room => {
            format!("{peak}, which doesn't fit into {}.", bytes(room))
        }
        Some(false) => format!(
            "{peak}, which leaves too little of {} for the allocator's gaps.",
            bytes(room)
        ),
    }
}
