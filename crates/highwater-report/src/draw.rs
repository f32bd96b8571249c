//! The parts that the HTML report and the live page share. They are HTML and SVG, with no script.
//!
//! Users' text goes through [`plain`](highwater_analysis::words::text::plain), and then the templates escape it. It
//! never becomes a class or a style.

pub mod bar;
pub mod chart;
pub mod chunks;
pub mod lead;
pub mod listing;
pub mod memory;
pub mod page;
pub mod scopes;
pub mod steps;
