//! The groups into which tensors are sorted.

use highwater::Kind;

/// Tensors of one type that are packed together, and the kind of model data that they are.
///
/// ```
/// use highwater::Kind;
/// use highwater_chunk::Group;
///
/// let parameters = Group::new("param", Kind::Parameters);
/// assert_eq!(parameters.frozen().name(), "param.frozen");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) frozen: bool,
}

impl Group {
    /// A group. A manager makes it with its first tensor, which also sets its type.
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        Self {
            name: name.into(),
            kind,
            frozen: false,
        }
    }

    /// The group for this one's frozen tensors. Kept apart, they neither block a reduce nor get
    /// summed.
    #[must_use]
    pub fn frozen(&self) -> Self {
        let suffix = if self.frozen { "" } else { ".frozen" };
        Self {
            name: format!("{}{suffix}", self.name),
            kind: self.kind,
            frozen: true,
        }
    }

    /// Its name, which is the `group` of spans and gauges.
    pub fn name(&self) -> &str {
        &self.name
    }
}
