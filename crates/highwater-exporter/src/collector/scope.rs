//! The memory of each scope. These are most of a scrape's series, and they seldom change.

use crate::exposition::{Exposition, Value, fingerprint};
use crate::metrics::*;
use highwater_status::{DeviceStatus, ScopeRow, Status};
use std::hash::{Hash, Hasher};

/// The scopes of one device.
struct Rows<'a>(&'a DeviceStatus);

struct Table<'a> {
    status: &'a Status,
    rows: Rows<'a>,
    fingerprint: u64,
}

impl Rows<'_> {
    fn iter(&self) -> impl Iterator<Item = &ScopeRow> {
        self.0.scopes.iter()
    }
}

/// The hash covers every field that `collect` puts in a series.
impl Hash for Rows<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for row in self.iter() {
            (&row.scope, row.phase, row.depth).hash(state);
            (row.peak, row.growth, row.retained).hash(state);
            (row.own_growth, row.own_retained).hash(state);
        }
    }
}

pub fn collect(out: &mut Exposition, live: &[&Status]) {
    let mut tables = Vec::new();
    for &status in live {
        tables.extend(status.devices.iter().map(|device| Table {
            status,
            rows: Rows(device),
            fingerprint: fingerprint(Rows(device)),
        }));
    }
    column(out, &SCOPE_PEAK, &tables, |row| row.peak);
    column(out, &SCOPE_GROWTH, &tables, |row| row.growth);
    column(out, &SCOPE_RETAINED, &tables, |row| row.retained);
    column(out, &SCOPE_OWN_GROWTH, &tables, |row| row.own_growth);
    column(out, &SCOPE_OWN_RETAINED, &tables, |row| row.own_retained);
    out.devices(&SCOPES_OMITTED, live, |f, d| f.add(&[], d.scopes_omitted));
    unscoped(out, &UNSCOPED_GROWTH, live, |row| row.growth);
    unscoped(out, &UNSCOPED_RETAINED, live, |row| row.retained);
}

fn unscoped<V: Value>(
    out: &mut Exposition,
    metric: &Metric,
    live: &[&Status],
    value: impl Fn(&ScopeRow) -> V,
) {
    out.devices(metric, live, |family, device| {
        for row in &device.unscoped {
            family.add(&[row.phase.as_str()], value(row));
        }
    });
}

fn column<V: Value>(
    out: &mut Exposition,
    metric: &Metric,
    tables: &[Table],
    value: impl Fn(&ScopeRow) -> V,
) {
    let has_series = |table: &&Table| table.rows.iter().any(|row| value(row).known().is_some());
    out.family(metric, |family| {
        for table in tables.iter().filter(has_series) {
            family.about_device(table.status, table.rows.0);
            family.add_unless_unchanged(table.fingerprint, |family| {
                let mut depth = itoa::Buffer::new();
                for row in table.rows.iter() {
                    let labels = [&row.scope, row.phase.as_str(), depth.format(row.depth)];
                    family.add(&labels, value(row));
                }
            });
        }
    });
}
