//! The web configuration file, in the format of Prometheus's exporter toolkit.
//!
//! A setting that the exporter can't carry out is passed over with a warning if the server is then
//! no less secure. Anything else is an error, since an ignored key could leave the server open.

mod document;
mod files;
mod policy;
mod tls_section;

pub use files::Files;
pub use policy::Policy;
