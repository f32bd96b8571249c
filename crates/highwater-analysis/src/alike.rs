//! Takes numbered scopes together, such as the layers of a transformer, if their figures agree.

use std::collections::HashMap;
use std::hash::Hash;

/// Two figures are alike if they differ by at most a twentieth.
const TOLERANCE_DIVISOR: u64 = 20;

/// Whether `difference` is small beside a figure of this `size`.
pub(crate) fn is_small(difference: u64, size: u64) -> bool {
    difference <= size / TOLERANCE_DIVISOR
}

/// Turns `blocks.3.norm1` into `blocks.*.norm1`.
pub(crate) fn pattern(path: &str) -> String {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let parts = (path.split('.')).map(|part| if is_number(part) { "*" } else { part });
    parts.collect::<Vec<_>>().join(".")
}

/// One name for paths that have the same [`pattern`], with a `*` only where they differ. Paths of
/// nothing but numbers have none, since a bare `*` would tell a reader nothing.
pub(crate) fn common_name(paths: &[&str]) -> Option<String> {
    let mut parts: Vec<_> = paths.first()?.split('.').collect();
    for path in paths {
        let unlike = (parts.iter_mut().zip(path.split('.'))).filter(|(part, other)| *part != other);
        unlike.for_each(|(part, _)| *part = "*");
    }
    let name = parts.join(".");
    Some(name).filter(|name| !name.contains('*') || name.contains(char::is_alphabetic))
}

/// Groups `items`, which are sorted by size. The members of a group are of one `family`, and each
/// is alike with the group's first member.
pub(crate) fn group<T, K: Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    family: impl Fn(&T) -> K,
    are_alike: impl Fn(&T, &T) -> bool,
) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    let mut latest_group: HashMap<K, usize> = HashMap::new();
    for item in items {
        let family = family(&item);
        match latest_group.get(&family) {
            Some(&index) if are_alike(&groups[index][0], &item) => groups[index].push(item),
            _ => {
                latest_group.insert(family, groups.len());
                groups.push(vec![item]);
            }
        }
    }
    groups
}
