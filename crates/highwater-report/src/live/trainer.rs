//! One trainer of the node: who it is, and whether it needs attention.

use super::node::{Gpu, Node};
use highwater_analysis::run::Run;
use highwater_analysis::summary::{Ending, Finding, Summary};
use highwater_analysis::words::names;
use highwater_analysis::words::text::{age, bytes, fraction, percent, plain};
use highwater_status::{DeviceStatus, Status};
use maud::{Markup, html};
use std::cell::Cell;

/// A trainer writes about once a second, so a status this old means trouble.
const SILENT_SECONDS: f64 = 15.0;
/// A longer pause is shown, but is no trouble yet: a job may load data or compile for minutes.
const IDLE_SECONDS: f64 = 15.0;
/// A longer pause is a stall, after the first step and before it. The alerts use the same figures.
const STALL_SECONDS: f64 = 600.0;
const FIRST_STALL_SECONDS: f64 = 1800.0;
/// With less than this share of a device left, a trainer is nearly full. The alert uses it too.
pub const NEARLY_FULL: f64 = 0.05;
const MAX_DEVICES: usize = 32;
/// `GPU-` and the first group of digits, which tell a node's GPUs apart.
const SHORT_UUID_CHARS: usize = 12;

pub struct Trainer<'a> {
    pub status: &'a Status,
    /// It is seen on the main device, unless the trainer died of running out on another one.
    pub run: Run,
    pub has_card: Cell<bool>,
    /// For how many seconds no rank of its launch has made progress.
    pub launch_idle: f64,
    pub now: f64,
    gpus: &'a [Gpu],
}

/// What a trainer could still allocate on one device.
pub struct Room<'a> {
    pub device: &'a DeviceStatus,
    pub bytes: u64,
    capacity: Option<u64>,
}

impl Room<'_> {
    /// The share of the device that is left. It is 1 if the device's capacity is unknown.
    pub fn share(&self) -> f64 {
        self.capacity.map_or(1.0, |all| fraction(self.bytes, all))
    }

    pub fn is_nearly_full(&self) -> bool {
        self.share() < NEARLY_FULL
    }
}

impl<'a> Trainer<'a> {
    pub fn new(status: &'a Status, node: &'a Node) -> Self {
        let mut shown = status.clone();
        shown.devices.truncate(MAX_DEVICES);
        let leading = Summary::leading_device(&shown);
        let run = Run::of_status(shown, None, leading, None);
        Self {
            status,
            // A running trainer's card has each device with its own findings.
            run: match status.exit {
                Some(_) => run.with_all_faults(),
                None => run,
            },
            has_card: Cell::new(false),
            launch_idle: 0.0,
            now: node.now,
            gpus: &node.gpus,
        }
    }

    pub fn leading_device(&self) -> Option<&'a DeviceStatus> {
        self.status.device(self.run.summary.device.as_ref()?.name)
    }

    /// An element's id that stays the same for as long as the trainer is on the page.
    pub fn id(&self, prefix: &str) -> String {
        let safe = self
            .status
            .trainer
            .chars()
            .filter(char::is_ascii_alphanumeric);
        format!("{prefix}-{}", safe.take(32).collect::<String>())
    }

    /// `label` as a link to the trainer's card, if it has one.
    pub fn link(&self, label: &str) -> Markup {
        html! { a href=[self.has_card.get().then(|| format!("#{}", self.id("trainer")))] { (label) } }
    }

    /// Names a device as the node does. A trainer's own `cuda:0` can be any of the node's GPUs.
    pub fn physical_name(&self, device: &DeviceStatus) -> String {
        let Some(uuid) = &device.uuid else {
            return device.device.to_string();
        };
        match self.gpus.iter().find(|gpu| gpu.uuid == *uuid) {
            Some(gpu) => plain(gpu.title.split(": ").next().unwrap_or_default()),
            None => plain(&uuid.chars().take(SHORT_UUID_CHARS).collect::<String>()),
        }
    }

    pub fn device_list(&self) -> String {
        let devices = self.status.devices.iter().take(MAX_DEVICES);
        let names: Vec<_> = devices.map(|device| self.physical_name(device)).collect();
        names.join(", ")
    }

    pub fn is_running(&self) -> bool {
        self.status.exit.is_none()
    }

    pub fn has_died(&self) -> bool {
        self.run.summary.exit.as_ref().is_some_and(Ending::is_death)
    }

    /// `205 MiB (0.5%) left on GPU 7.`
    pub fn left(&self, room: &Room) -> String {
        let share = (room.capacity).map(|all| format!(" ({})", percent(room.bytes, all)));
        let (size, device) = (bytes(room.bytes), self.physical_name(room.device));
        format!("{size}{} left on {device}.", share.unwrap_or_default())
    }

    /// The room on the device that has the smallest share left.
    pub fn least_room(&self) -> Option<Room<'a>> {
        let rooms = self.status.devices.iter().filter_map(|device| {
            Some(Room {
                device,
                bytes: device.headroom?,
                capacity: device.capacity,
            })
        });
        rooms.min_by(|a, b| a.share().total_cmp(&b.share()).then(a.bytes.cmp(&b.bytes)))
    }

    /// The worst fault that the trainer has found on any device. A leak is worse than the others.
    pub fn fault(&self) -> Option<&Finding> {
        let findings = self.run.devices().flat_map(|summary| &summary.findings);
        (findings.filter(|it| it.is_fault())).max_by_key(|it| (it.is_leak(), it.bytes))
    }

    /// For how many seconds no step, phase or scope has begun or ended.
    pub fn idle(&self) -> f64 {
        self.status.written_at - (self.status.last_activity_at).unwrap_or(self.status.started_at)
    }

    /// Says so if the trainer has stopped writing, or if its whole launch has stood still for long.
    pub fn stall(&self) -> Option<String> {
        let silent = self.now - self.status.written_at;
        let patience = match self.status.steps {
            0 => FIRST_STALL_SECONDS,
            _ => STALL_SECONDS.max(3.0 * self.status.last_step_seconds.unwrap_or(0.0)),
        };
        if silent > SILENT_SECONDS {
            Some(format!("no word for {}", age(silent)))
        } else {
            (self.launch_idle > patience).then(|| format!("no progress for {}", age(self.idle())))
        }
    }

    /// The class and the text of a chip for each thing that is wrong with a running trainer.
    fn troubles(&self) -> Vec<(&'static str, String)> {
        let is_nearly_full = self.least_room().is_some_and(|room| room.is_nearly_full());
        let fault = match (self.fault(), self.run.summary.possible_leak()) {
            (Some(fault), _) if fault.is_leak() => Some("leaking".into()),
            (Some(fault), _) => Some(names::finding(fault.kind)),
            (None, possible) => possible.map(|_| "may be leaking".into()),
        };
        let troubles = [
            self.stall().map(|stall| ("bad", stall)),
            is_nearly_full.then(|| ("bad", "nearly full".into())),
            fault.map(|fault| ("warn", fault)),
        ];
        troubles.into_iter().flatten().collect()
    }

    pub fn is_well(&self) -> bool {
        self.troubles().is_empty()
    }

    /// How the trainer ended, or what is wrong with it, or that it runs.
    pub fn chips(&self) -> Markup {
        if let Some(exit) = &self.run.summary.exit {
            return html! { span.chip.bad[self.run.summary.has_died_of_fault()] { (exit.verdict()) } };
        }
        let troubles = self.troubles();
        html! {
            @for (class, text) in &troubles { span class={ "chip " (class) } { (text) } " " }
            // The style sheet hides "was" only while the script says that the figures are fresh.
            @if troubles.is_empty() { span.chip.good { span.past { "was " } "running" } }
            @if self.idle() > IDLE_SECONDS && self.stall().is_none() {
                " " span.chip { "no progress for " (age(self.idle())) }
            }
        }
    }
}
