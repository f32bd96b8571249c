//! What it takes to explain a reported bug. The tests of burn and tch include this file too.

use highwater::status::{DeviceStatus, Finding, FindingKind, Level};

pub struct Bug<P> {
    /// The address of the report that the program is written after.
    pub report: &'static str,
    pub program: P,
    pub kind: FindingKind,
    /// Code from the line to change, or from the line that stores.
    pub line: &'static str,
    /// Words of the cure. The twin does what they say.
    pub cure: &'static str,
}

/// The name and the text of the programs' file.
type File = (&'static str, &'static str);

fn first_fault(device: &DeviceStatus) -> Option<&Finding> {
    (device.findings.iter()).find(|it| it.level() == Level::Fault)
}

impl<P> Bug<P> {
    fn check(
        &self,
        (file, text): File,
        faulty: &DeviceStatus,
        cured: &DeviceStatus,
    ) -> Result<(), String> {
        // Highwater can't tell that nothing reads such memory, so it is only the first option.
        let unread =
            (faulty.findings.first()).filter(|it| it.kind == FindingKind::UntrackedWeights);
        let fault = first_fault(faulty).or(unread).ok_or("no fault was found")?;
        let holder = fault.holder.as_ref().and_then(|it| it.source.as_ref());
        let number = |source: &String| {
            source
                .rsplit_once(file)?
                .1
                .strip_prefix(':')?
                .parse::<usize>()
                .ok()
        };
        let line = holder.or(fault.source.as_ref()).and_then(number);
        let line = line
            .and_then(|it| text.lines().nth(it - 1))
            .unwrap_or_default();
        let [peak, cured_peak] = [faulty, cured].map(|it| it.lifetime_peak.unwrap());
        let saved = peak.saturating_sub(cured_peak);
        let misses = [
            (fault.kind != self.kind, "the cause is another"),
            (!line.contains(self.line), "the line is another"),
            (!fault.cure.contains(self.cure), "the cure is another"),
            (
                fault
                    .saving
                    .is_some_and(|it| it.abs_diff(saved) * 10 > saved),
                "the saving is off",
            ),
            (first_fault(cured).is_some(), "the twin is accused"),
        ];
        let twin = first_fault(cured);
        match misses.iter().find(|it| it.0) {
            Some((_, miss)) => Err(format!(
                "{miss}: {fault:?} at `{line}`, {saved} saved, {twin:?}"
            )),
            None => Ok(()),
        }
    }
}

/// `run` gives a program's main device at its end, and is told whether to cure it.
pub fn assert_explained<P>(bugs: &[Bug<P>], file: File, run: impl Fn(&P, bool) -> DeviceStatus) {
    let miss = |bug: &Bug<P>| {
        let [faulty, cured] = [false, true].map(|is_cured| run(&bug.program, is_cured));
        let miss = bug.check(file, &faulty, &cured).err()?;
        Some(format!("{}: {miss}", bug.report))
    };
    let misses: Vec<_> = bugs.iter().filter_map(miss).collect();
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}
