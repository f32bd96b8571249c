//! `--dry-run`: will this fit, and what is the largest batch that does?

use crate::job::Job;
use crate::progress::say;
use bytesize::ByteSize;
use candle_core::{DType, Result};
use highwater::Profile;
use highwater_candle::DryRun;
use highwater_demo::Gpt;

pub fn print(job: &Job) -> Result<()> {
    let (head, embedding) = Gpt::TIED;
    let dry_run = DryRun::new(&job.device)
        .dtype(DType::F32)
        .uses(head, embedding);
    let fit = dry_run.fit(
        |vb| job.model(vb),
        |size| {
            job.held_out(size)
                .map(|batch| vec![batch.inputs, batch.targets])
        },
        |model, batch| model.loss(&batch[0], &batch[1]),
    )?;

    let (size, profile) = fit.measured();
    say!("\nMeasured with a batch of {size}, and only the running scope's weights:\n");
    print_periods(profile);
    let verdict = if fit.fits(job.batch) {
        "fits"
    } else {
        "doesn't fit"
    };
    let peak = ByteSize(fit.peak_bytes(job.batch));
    say!("\n{fit}");
    say!(
        "A batch of {} {verdict}: a plain step peaks at {peak}.",
        job.batch
    );
    Ok(())
}

fn print_periods(profile: &Profile) {
    say!(
        "{:<9} {:<16} {:>11} {:>11}",
        "phase",
        "scope",
        "model",
        "non-model"
    );
    for period in &profile.periods {
        if let Some(memory) = period.device {
            let [model, non_model] = [memory.model, memory.non_model].map(ByteSize);
            let (phase, scope) = (period.phase.as_str(), &period.scope);
            say!("{phase:<9} {scope:<16} {model:>11} {non_model:>11}");
        }
    }
}
