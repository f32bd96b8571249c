//! Pure rules, from one device's figures to causes and cures.

pub(crate) mod framework;
