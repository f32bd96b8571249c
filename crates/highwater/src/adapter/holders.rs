//! For an adapter whose language can tell which variable keeps a block alive.

use crate::accounting::device::Device;
use crate::accounting::holders::{HeldBlock, fill, growth, weight};
use crate::region::thread::current_job;
use highwater_runtime::uncounted;
use highwater_status::holder::Holding;
use highwater_status::{DeviceId, Kind};
use std::sync::Arc;

/// Whether the adapter should now look for what keeps memory alive, and [report](report_holder) it.
/// If so, it returns the bytes of growth that want a holder, or 0 if a look at the running
/// functions is enough.
///
/// Ask just before the ends of some steps, and after a failure. Each call waits for the log to be
/// folded. The same growth is suspected only once, and further growth ever more rarely, unless
/// `is_last` says that the job is about to end.
pub fn suspect_memory(is_last: bool) -> Option<u64> {
    let job = current_job()?;
    let books = &job.books;
    uncounted(|| {
        let (mut suspicion, mut of_host) = (None, 0);
        for (_, device) in books.devices.iter() {
            let open = device.with(|it| (Arc::clone(it.log()), it.lifetime_peak()));
            let Some((log, peak)) = open else { continue };
            let (kept, figures) = (log.catch_up().kept_bytes(), (peak, log.refusals()));
            let own = (books.holders.lock()).suspect(device.id(), kept, figures, is_last);
            suspicion = suspicion.max(own);
            if device.id() == DeviceId::Cpu {
                of_host = peak;
            }
        }
        let other = books.other_memory.samples.lock().highest();
        let other = other.saturating_sub(of_host);
        suspicion.max(books.holders.lock().suspect_other_memory(other, is_last))
    })
}

/// Tells what a holder keeps. The core works out the holding's step, sizes and parts from `blocks`,
/// and returns how many of its bytes have come since the first step, or `None` if it has none. Model data and named memory
/// count only in a holding of models.
pub fn report_holder(mut holding: Holding, blocks: &[HeldBlock]) -> Option<u64> {
    let job = current_job()?;
    let books = &job.books;
    uncounted(|| {
        let progress = books.progress.lock();
        holding.step = progress.finished + progress.failed;
        drop(progress);
        let report = |(_, device): (_, &Device)| {
            let log = device.with(|account| Arc::clone(account.log()))?;
            let fold = log.catch_up();
            let own = blocks.iter().filter(|it| it.device == device.id());
            let known = Vec::from_iter(own.filter_map(|it| Some((*it, fold.kept(it.address)?))));
            let model = fold.kept_bytes().model;
            drop(fold);
            let mut holding = holding.clone();
            holding.all_models = model.total() - model[Kind::Other];
            fill(&mut holding, &known, &books.names);
            let gain = (weight(&holding) > 0).then(|| growth(&holding))?;
            books.holders.lock().add(device.id(), holding);
            Some(gain)
        };
        books.devices.iter().filter_map(report).max()
    })
}

/// Changes each holding that has been reported, for what is learnt later, such as the line that
/// stores. `update` runs under a lock, and must not call Highwater.
pub fn update_holders(update: impl FnMut(&mut Holding)) {
    if let Some(job) = current_job() {
        uncounted(|| job.books.holders.lock().all().for_each(update));
    }
}
